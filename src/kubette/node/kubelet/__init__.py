"""One pod lifecycle for every runtime: admission, volumes, environment, probes, hooks, logs and status."""
