"""What-if questions about a dump of a cluster, answered by the real scheduler and controllers."""
