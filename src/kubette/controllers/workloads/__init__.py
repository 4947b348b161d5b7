"""The controllers that turn workloads into pods."""

CONTROLLERS: dict[str, str] = {
    "deployment": "workloads.deployment:DeploymentController",
    "replicaset": "workloads.replica_set:ReplicaSetController",
    "replicationcontroller": "workloads.replica_set:ReplicationController",
    "statefulset": "workloads.stateful_set:StatefulSetController",
    "daemonset": "workloads.daemon_set:DaemonSetController",
    "job": "workloads.job:JobController",
    "cronjob": "workloads.cron_job:CronJobController",
    "ttl-after-finished": "workloads.ttl_after_finished:TtlAfterFinishedController",
    "horizontalpodautoscaling": "workloads.autoscaler:AutoscalerController",
}
