apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: fuzz-seed}
spec:
  selectors: [{cel: {expression: 'device.driver == "gpu.example.com"'}}]
  config: [{opaque: {driver: gpu.example.com, parameters: {mode: shared}}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: seed}
spec:
  devices:
    requests:
    - name: a
      exactly:
        deviceClassName: gpu
        count: 2
        adminAccess: false
        selectors: [{cel: {expression: 'device.capacity["example.com"].memory.isGreaterThan(quantity("1Gi"))'}}]
    - name: b
      firstAvailable: [{name: big, deviceClassName: gpu, allocationMode: All}, {name: small, deviceClassName: gpu}]
    constraints: [{requests: [a, b/big], matchAttribute: example.com/numa}]
    config: [{requests: [b], opaque: {driver: gpu.example.com, parameters: {mode: shared}}}]
status:
  allocation:
    devices:
      results: [{request: b/small, driver: gpu.example.com, pool: rack/a, device: gpu-0}]
      config: [{source: FromClaim, requests: [b], opaque: {driver: gpu.example.com, parameters: {}}}]
    nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [a]}]}]}
  reservedFor: [{resource: pods, name: a, uid: a}]
  devices:
  - driver: gpu.example.com
    pool: rack/a
    device: gpu-0
    conditions: [{type: Ready, status: "True", reason: Ready, lastTransitionTime: "2020-01-01T00:00:00Z"}]
    data: {a: b}
    networkData: {interfaceName: eth0, ips: [192.0.2.1/24]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: seed}
spec:
  metadata: {labels: {a: b}}
  spec: {devices: {requests: [{name: a, exactly: {deviceClassName: gpu}}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: fuzz-seed}
spec:
  driver: gpu.example.com
  nodeName: a
  pool: {name: rack/a, generation: 1, resourceSliceCount: 1}
  devices:
  - name: gpu-0
    attributes: {model: {string: a}, example.com/numa: {int: 0}, driver: {version: 1.2.3-rc.1}, shared: {bool: true}}
    capacity: {memory: {value: 16Gi}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: fuzz-selected}
spec:
  driver: gpu.example.com
  nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: In, values: [a]}]}]}
  pool: {name: a, generation: 0, resourceSliceCount: 2}
