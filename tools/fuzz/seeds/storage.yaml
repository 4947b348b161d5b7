apiVersion: v1
kind: PersistentVolume
metadata: {name: fuzz-csi}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce, ReadOnlyMany]
  storageClassName: fast
  volumeAttributesClassName: gold
  mountOptions: [ro]
  claimRef: {namespace: a, name: b}
  csi:
    driver: disk.example.com
    volumeHandle: a
    controllerPublishSecretRef: {name: a, namespace: a}
    nodeStageSecretRef: {name: a, namespace: a}
    nodeExpandSecretRef: {name: a, namespace: a}
status: {phase: Bound, reason: Fine}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: fuzz-local}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOncePod]
  volumeMode: Block
  local: {path: /dev/a}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: failure-domain.beta.kubernetes.io/zone, operator: In, values: [a]}]}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: fuzz-host, annotations: {volume.beta.kubernetes.io/storage-class: slow}}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  persistentVolumeReclaimPolicy: Recycle
  hostPath: {path: /a, type: Directory}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: fuzz-iscsi}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  iscsi: {targetPortal: a, iqn: "iqn.2001-04.com.example:a", lun: 1, initiatorName: "iqn.2001-04.com.example:b", secretRef: {name: a}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: fuzz-gluster}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  glusterfs: {endpoints: a, path: a, endpointsNamespace: a}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: fuzz-rbd}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  rbd: {monitors: [a], image: a, secretRef: {name: a}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: fuzz-cinder}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  cinder: {volumeID: a, secretRef: {name: a, namespace: a}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: fuzz-azure}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  azureFile: {secretName: a, shareName: a, secretNamespace: a}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: fuzz-scaleio}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  scaleIO: {gateway: a, system: a, volumeName: a, secretRef: {name: a}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: fuzz-storageos}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  storageos: {volumeName: a, volumeNamespace: a, secretRef: {name: a, namespace: a}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: fuzz-flex}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  flexVolume: {driver: a, options: {a: b}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: bound}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 2Gi}, limits: {storage: 4Gi}}
  selector: {matchLabels: {a: b}}
  storageClassName: fast
  volumeName: csi
  volumeAttributesClassName: gold
  dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: a}
status:
  phase: Bound
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  allocatedResources: {storage: 2Gi}
  allocatedResourceStatuses: {storage: NodeResizePending}
  currentVolumeAttributesClassName: gold
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: pending, annotations: {volume.beta.kubernetes.io/storage-class: slow}}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
  dataSourceRef: {apiGroup: example.com, kind: Backup, name: a}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: fuzz-seed}
provisioner: example.com/Disk
parameters: {type: ssd}
reclaimPolicy: Retain
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
allowedTopologies:
- matchLabelExpressions: [{key: failure-domain.beta.kubernetes.io/zone, values: [a, b]}, {key: rack, values: [a]}]
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: fuzz-disk.example.com}
spec:
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent, Ephemeral]
  tokenRequests: [{audience: a, expirationSeconds: 600}, {audience: ""}]
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: fuzz-seed}
spec:
  drivers: [{name: disk.example.com, nodeID: a, topologyKeys: [example.com/zone], allocatable: {count: 8}}]
---
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata: {name: seed}
storageClassName: fast
capacity: 1Ti
maximumVolumeSize: 10Gi
nodeTopology: {matchLabels: {beta.kubernetes.io/os: linux}, matchExpressions: [{key: beta.kubernetes.io/arch, operator: Exists}]}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: fuzz-seed}
spec: {attacher: disk.example.com, nodeName: a, source: {persistentVolumeName: csi}}
status: {attached: true, attachmentMetadata: {a: b}, detachError: {message: Busy, errorCode: 3}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: fuzz-inline}
spec:
  attacher: disk.example.com
  nodeName: a
  source: {inlineVolumeSpec: {accessModes: [ReadWriteOnce], csi: {driver: disk.example.com, volumeHandle: a}}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: fuzz-seed}
driverName: disk.example.com
parameters: {iops: "500"}
