"""The controllers that turn workloads into pods."""

CONTROLLERS: dict[str, str] = {
    "deployment": "workloads.deployment:DeploymentController",
    "replicaset": "workloads.replica_set:ReplicaSetController",
    "replicationcontroller": "workloads.replica_set:ReplicationController",
}
