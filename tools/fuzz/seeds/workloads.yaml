apiVersion: v1
kind: ReplicationController
metadata: {name: web}
spec:
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: app, image: app}]}}
status: {replicas: 2, readyReplicas: 1}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: web}
spec:
  selector: {matchExpressions: [{key: app, operator: In, values: [a]}]}
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: app, image: app}]}}
status: {replicas: 2, readyReplicas: 1, availableReplicas: 1}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  minReadySeconds: 5
  selector: {matchLabels: {app: a}}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  template: {metadata: {labels: {app: a}}, spec: {hostNetwork: true, containers: [{name: app, image: app, ports: [{containerPort: 80}]}]}}
status: {replicas: 2, readyReplicas: 1, collisionCount: 1}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: a}}
  updateStrategy: {rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}}
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: app, image: app}]}}
status: {desiredNumberScheduled: 2, collisionCount: 1}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  ordinals: {start: 1}
  selector: {matchLabels: {app: a}}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1}}
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: app, image: app, volumeMounts: [{name: data, mountPath: /data}]}]}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOncePod], resources: {requests: {storage: 1Gi}}}}]
status: {replicas: 2, readyReplicas: 1, collisionCount: 1}
---
apiVersion: apps/v1
kind: ControllerRevision
metadata: {name: db-1}
revision: 1
data: {spec: {a: 1}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: once, generateName: once-}
spec:
  suspend: true
  template: {metadata: {labels: {app: a}}, spec: {restartPolicy: OnFailure, containers: [{name: app, image: app}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: indexed}
spec:
  completionMode: Indexed
  completions: 10
  parallelism: 2
  backoffLimitPerIndex: 1
  maxFailedIndexes: 3
  managedBy: example.com/queue
  successPolicy: {rules: [{succeededIndexes: "0,2-4", succeededCount: 2}]}
  podFailurePolicy:
    rules:
    - {action: FailIndex, onExitCodes: {containerName: app, operator: In, values: [1, 42]}}
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
  template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}
status:
  startTime: "2020-06-01T00:00:00Z"
  active: 2
  ready: 1
  failed: 1
  completedIndexes: "0"
  failedIndexes: "3-4"
  uncountedTerminatedPods: {succeeded: [a], failed: [b]}
  conditions: [{type: FailureTarget, status: "True"}, {type: Failed, status: "False"}, {type: Suspended, status: "True"}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: done}
spec:
  manualSelector: true
  selector: {matchLabels: {app: a}}
  template: {metadata: {labels: {app: a}}, spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}
status:
  startTime: "2020-06-01T00:00:00Z"
  completionTime: "2020-06-01T00:01:00Z"
  succeeded: 1
  conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: "0 3 * * mon-fri"
  timeZone: Europe/Paris
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 50%, selector: {matchLabels: {app: a}}}
status:
  disruptionsAllowed: 1
  conditions: [{type: DisruptionAllowed, status: "True", reason: SufficientPods, message: "", lastTransitionTime: "2020-06-01T00:00:00Z"}]
