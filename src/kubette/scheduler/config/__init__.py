"""KubeSchedulerConfiguration, and the profiles that it describes."""
