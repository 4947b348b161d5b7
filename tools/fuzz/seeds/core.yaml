apiVersion: v1
kind: Namespace
# Without controllers, a stored one would never finish terminating.
metadata: {name: fuzz-seed, annotations: {kubette.dev/create-only: ""}, finalizers: [example.com/hold]}
spec: {finalizers: [example.com/sweep]}
status:
  phase: Active
  conditions: [{type: Swept, status: "False", reason: Busy}]
---
apiVersion: v1
kind: Node
metadata: {name: fuzz-seed, labels: {node-role.kubernetes.io/worker: "", kubernetes.io/role: edge}}
spec:
  podCIDR: 10.244.0.0/24
  podCIDRs: [10.244.0.0/24, "fd00::/64"]
  providerID: cloud://a
  unschedulable: true
  taints: [{key: example.com/gpu, value: "yes", effect: NoSchedule}, {key: slow, effect: NoExecute}]
status:
  capacity: {cpu: "4", memory: 8Gi, pods: "110", example.com/dongle: "2", hugepages-2Mi: 4Mi}
  allocatable: {cpu: 3500m, pods: "110", example.com/dongle: "2"}
  conditions: [{type: Ready, status: "True", reason: KubeletReady}]
  addresses: [{type: InternalIP, address: 192.0.2.1}, {type: Hostname, address: seed}]
  nodeInfo: {kubeletVersion: v1.34.0, osImage: Linux, swap: {capacity: 1024}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: seed}
data: {a.conf: text, b: ""}
binaryData: {c: AAEC}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: frozen}
immutable: true
data: {a: b}
---
apiVersion: v1
kind: Secret
metadata: {name: seed}
immutable: true
data: {a: YQ==}
stringData: {b: text}
---
apiVersion: v1
kind: Secret
metadata: {name: registry}
type: kubernetes.io/dockerconfigjson
stringData: {.dockerconfigjson: '{"auths": {}}'}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
type: kubernetes.io/basic-auth
stringData: {username: a}
---
apiVersion: v1
kind: Secret
metadata: {name: tls}
type: kubernetes.io/tls
stringData: {tls.crt: a, tls.key: b}
---
apiVersion: v1
kind: Secret
metadata: {name: token, annotations: {kubernetes.io/service-account.name: default}}
type: kubernetes.io/service-account-token
---
apiVersion: v1
kind: Event
metadata: {name: old-style, annotations: {kubette.dev/create-only: ""}}
involvedObject: {kind: Pod, name: a, namespace: fuzz, fieldPath: spec}
reason: Started
message: " Started a "
source: {component: kubelet, host: a}
firstTimestamp: "2020-01-01T00:00:00Z"
lastTimestamp: "2020-01-01T00:01:00Z"
count: 2
type: Normal
---
apiVersion: v1
kind: Event
metadata: {name: new-style}
involvedObject: {kind: Pod, name: a, namespace: fuzz}
eventTime: "2020-01-01T00:00:00.000000Z"
series: {count: 2, lastObservedTime: "2020-01-01T00:00:01.000000Z"}
reason: Scheduled
action: Binding
reportingComponent: example.com/scheduler
reportingInstance: a
---
apiVersion: events.k8s.io/v1
kind: Event
metadata: {name: seed}
regarding: {kind: Pod, name: a, namespace: fuzz}
related: {kind: Node, name: a}
eventTime: "2020-01-01T00:00:00.000000Z"
series: {count: 2, lastObservedTime: "2020-01-01T00:00:01.000000Z"}
reason: Scheduled
action: Binding
note: Assigned
type: Normal
reportingController: example.com/scheduler
reportingInstance: a
---
apiVersion: v1
kind: LimitRange
metadata: {name: seed}
spec:
  limits:
  - type: Container
    min: {cpu: 100m}
    max: {cpu: "2", memory: 1Gi}
    default: {cpu: "1", example.com/dongle: "1"}
    defaultRequest: {cpu: 500m, example.com/dongle: "1"}
    maxLimitRequestRatio: {cpu: "4"}
  - {type: Pod, max: {memory: 2Gi}}
  - {type: PersistentVolumeClaim, min: {storage: 1Gi}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: seed}
spec:
  hard: {requests.cpu: "1", limits.cpu: "2", memory: 1Gi, limits.memory: 2Gi, services: "90", count/jobs.batch: "3"}
status:
  hard: {requests.cpu: "1", limits.cpu: "2"}
  used: {requests.cpu: 500m}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: scoped}
spec:
  hard: {pods: "10", requests.example.com/dongle: "2"}
  scopes: [NotBestEffort, Terminating]
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: [high]}
    - {scopeName: CrossNamespacePodAffinity, operator: Exists}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: seed}
spec: {holderIdentity: a, leaseDurationSeconds: 15, leaseTransitions: 1, renewTime: "2020-01-01T00:00:00.000000Z"}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: fuzz-seed}
value: 1000
preemptionPolicy: Never
description: Batch work.
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: fuzz-seed}
handler: sandbox
overhead: {podFixed: {cpu: 250m, memory: 120Mi}}
scheduling:
  nodeSelector: {beta.kubernetes.io/os: linux}
  tolerations: [{key: a, operator: Equal, value: b, effect: NoExecute, tolerationSeconds: 5}, {operator: Exists}]
