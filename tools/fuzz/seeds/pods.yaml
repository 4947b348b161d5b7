apiVersion: v1
kind: Pod
metadata: {name: plain, labels: {app: a}}
spec:
  nodeName: node-1
  restartPolicy: OnFailure
  activeDeadlineSeconds: 100
  initContainers:
  - {name: setup, image: setup, resources: {requests: {cpu: 10m}}}
  - {name: sidecar, image: "proxy:1", restartPolicy: Always, resources: {requests: {cpu: 10m}, limits: {memory: 1Gi}}}
  containers:
  - name: app
    image: registry.example.com:5000/app:latest
    resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {cpu: "1", example.com/dongle: "1", hugepages-2Mi: 4Mi}}
    resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}, {resourceName: memory, restartPolicy: RestartContainer}]
status:
  phase: Running
  observedGeneration: 1
  hostIP: 192.0.2.1
  hostIPs: [{ip: 192.0.2.1}]
  podIP: 192.0.2.7
  podIPs: [{ip: 192.0.2.7}, {ip: "2001:db8::7"}]
  conditions: [{type: Ready, status: "True", observedGeneration: 1}]
  initContainerStatuses:
  - {name: setup, state: {terminated: {exitCode: 0}}}
  - {name: sidecar, state: {terminated: {exitCode: 0}}}
  containerStatuses:
  - {name: app, ready: true, state: {running: {}}, resources: {}, user: {linux: {uid: 1, gid: 1, supplementalGroups: [1]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: served}
spec:
  automountServiceAccountToken: false
  hostNetwork: true
  hostname: web
  subdomain: site
  dnsPolicy: None
  dnsConfig: {nameservers: [192.0.2.53], searches: [example.com., _srv.example.com], options: [{name: ndots, value: "2"}]}
  hostAliases: [{ip: 192.0.2.9, hostnames: [db.example.com]}]
  imagePullSecrets: [{name: pull}]
  readinessGates: [{conditionType: example.com/ready}]
  containers:
  - name: app
    image: app@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
    ports: [{name: http, containerPort: 80}, {containerPort: 53, hostPort: 53, hostIP: 192.0.2.1, protocol: UDP}]
    livenessProbe: {httpGet: {port: http, httpHeaders: [{name: X-Probe, value: a}]}, terminationGracePeriodSeconds: 5}
    readinessProbe: {tcpSocket: {port: 80}, successThreshold: 2}
    startupProbe: {grpc: {port: 90}}
    lifecycle: {postStart: {exec: {command: [warm]}}, preStop: {sleep: {seconds: 5}}}
    envFrom: [{prefix: A_, configMapRef: {name: settings}}, {secretRef: {name: keys}}]
    env:
    - {name: A, value: a}
    - {name: B, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
    - {name: C, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}
    - {name: D, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
    - {name: E, valueFrom: {secretKeyRef: {name: keys, key: a}}}
    - {name: F, valueFrom: {configMapKeyRef: {name: settings, key: a}}}
---
apiVersion: v1
kind: Pod
metadata: {name: placed, labels: {app: a, revision: "1", tenant: t}}
spec:
  automountServiceAccountToken: false
  schedulingGates: [{name: example.com/wait}]
  nodeSelector: {beta.kubernetes.io/os: linux}
  tolerations: [{key: gpu, operator: Equal, value: "yes", effect: NoSchedule}, {operator: Exists, effect: NoExecute, tolerationSeconds: 5}]
  resourceClaims: [{name: gpu, resourceClaimName: mine}, {name: nic, resourceClaimTemplateName: nics}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions: [{key: node-role.kubernetes.io/master, operator: DoesNotExist}, {key: cores, operator: Gt, values: ["4"]}]
          matchFields: [{key: metadata.name, operator: NotIn, values: [node-1]}]
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 5, preference: {matchExpressions: [{key: disk, operator: In, values: [ssd]}]}}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: zone, namespaces: [other], labelSelector: {matchLabels: {app: a}}, matchLabelKeys: [revision], mismatchLabelKeys: [tenant]}
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 100, podAffinityTerm: {topologyKey: zone, namespaceSelector: {}, labelSelector: {matchExpressions: [{key: revision, operator: Exists}]}}}
  topologySpreadConstraints:
  - {maxSkew: 1, minDomains: 2, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: a}}, matchLabelKeys: [revision], nodeTaintsPolicy: Honor}
  containers: [{name: app, image: app, resources: {claims: [{name: gpu}, {name: nic, request: port}]}}]
status:
  resourceClaimStatuses: [{name: nic, resourceClaimName: nic-1}]
---
apiVersion: v1
kind: Pod
metadata:
  name: confined
  annotations:
    container.apparmor.security.beta.kubernetes.io/helper: localhost/strict
    seccomp.security.alpha.kubernetes.io/pod: runtime/default
    container.seccomp.security.alpha.kubernetes.io/app: localhost/app.json
    controller.kubernetes.io/pod-deletion-cost: "5"
spec:
  automountServiceAccountToken: false
  os: {name: linux}
  hostUsers: false
  resources: {limits: {cpu: "2", memory: 1Gi}}
  securityContext:
    runAsUser: 1000
    fsGroup: 1000
    supplementalGroups: [4]
    seccompProfile: {type: RuntimeDefault}
    sysctls: [{name: net.core.somaxconn, value: "1024"}, {name: kernel/shmmax, value: "1"}]
  containers:
  - name: app
    image: app
    resources: {limits: {cpu: "1", hugepages-2Mi: 2Mi}}
    securityContext:
      allowPrivilegeEscalation: false
      procMount: Unmasked
      capabilities: {add: [NET_BIND_SERVICE], drop: [ALL]}
      seccompProfile: {type: Localhost, localhostProfile: app.json}
      appArmorProfile: {type: RuntimeDefault}
  - {name: helper, image: helper}
---
apiVersion: v1
kind: Pod
metadata: {name: windows}
spec:
  automountServiceAccountToken: false
  os: {name: windows}
  hostNetwork: true
  securityContext: {windowsOptions: {hostProcess: true, runAsUserName: 'NT AUTHORITY\SYSTEM'}}
  containers: [{name: app, image: app, securityContext: {windowsOptions: {gmsaCredentialSpecName: account}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: mounted}
spec:
  automountServiceAccountToken: false
  containers:
  - name: app
    image: app
    volumeMounts:
    - {name: scratch, mountPath: /scratch, subPath: a, mountPropagation: HostToContainer}
    - {name: settings, mountPath: /settings, subPathExpr: $(A), readOnly: true, recursiveReadOnly: Enabled}
    volumeDevices: [{name: claim, devicePath: /dev/data}]
  volumes:
  - {name: scratch, emptyDir: {sizeLimit: 1Gi}}
  - {name: settings, configMap: {name: settings, items: [{key: a, path: a, mode: 256}, {key: b, path: b/c}]}}
  - {name: keys, secret: {secretName: keys, items: [{key: a, path: a}]}}
  - {name: host, hostPath: {path: /data, type: Directory}}
  - {name: claim, persistentVolumeClaim: {claimName: data}}
  - name: about
    downwardAPI:
      items:
      - {path: labels, fieldRef: {fieldPath: metadata.labels}}
      - {path: cpu, resourceFieldRef: {containerName: app, resource: requests.cpu, divisor: 1m}}
  - name: all
    projected:
      sources:
      - serviceAccountToken: {path: token}
      - configMap: {name: settings, items: [{key: a, path: a}]}
      - secret: {name: keys, items: [{key: a, path: b}]}
      - downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}
  - name: fresh
    ephemeral:
      volumeClaimTemplate:
        metadata: {labels: {app: a}}
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, dataSource: {kind: PersistentVolumeClaim, name: data}}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: storage}
template:
  metadata:
    annotations:
      container.apparmor.security.beta.kubernetes.io/app: unconfined
      scheduler.alpha.kubernetes.io/critical-pod: ""
      scheduler.alpha.kubernetes.io/tolerations: '[{"key": "a"}]'
  spec:
    containers: [{name: app, image: app}]
    volumes:
    - {name: nfs, nfs: {server: nfs.example.com, path: /export}}
    - {name: csi, csi: {driver: csi.example.com, nodePublishSecretRef: {name: keys}}}
    - {name: git, gitRepo: {repository: repo, directory: a}}
    - {name: gce, gcePersistentDisk: {pdName: disk, partition: 1}}
    - {name: aws, awsElasticBlockStore: {volumeID: disk}}
    - {name: iscsi, iscsi: {targetPortal: portal, iqn: "iqn.2001-04.com.example:disk", lun: 1, initiatorName: eui.0123456789ABCDEF}}
    - {name: gluster, glusterfs: {endpoints: gluster, path: a}}
    - {name: flocker, flocker: {datasetName: a}}
    - {name: rbd, rbd: {monitors: [a], image: a}}
    - {name: cinder, cinder: {volumeID: a, secretRef: {name: keys}}}
    - {name: ceph, cephfs: {monitors: [a]}}
    - {name: quobyte, quobyte: {registry: "a:1,b:2", volume: a}}
    - {name: fc, fc: {targetWWNs: [a], lun: 1}}
    - {name: flex, flexVolume: {driver: a, options: {a: b}}}
    - {name: share, azureFile: {secretName: keys, shareName: a}}
    - {name: azure, azureDisk: {diskName: a, diskURI: "https://blob.example.com/a.vhd"}}
    - {name: vsphere, vsphereVolume: {volumePath: a}}
    - {name: photon, photonPersistentDisk: {pdID: a}}
    - {name: portworx, portworxVolume: {volumeID: a}}
    - {name: storageos, storageos: {volumeName: a}}
    - {name: scaleio, scaleIO: {gateway: a, system: a, volumeName: a}}
---
apiVersion: v1
kind: Pod
metadata: {name: troubled}
spec:
  automountServiceAccountToken: false
  readinessGates: [{conditionType: Ready}]
  securityContext: {runAsNonRoot: true, seLinuxOptions: {type: container_engine_t}}
  initContainers:
  - {name: sidecar, image: proxy, restartPolicy: Always, securityContext: {privileged: true, runAsUser: 0}}
  - {name: setup, image: setup, securityContext: {seccompProfile: {type: Unconfined}, appArmorProfile: {type: Unconfined}}}
  containers:
  - {name: app, image: app, readinessProbe: {tcpSocket: {host: db, port: 1}}}
  - {name: helper, image: helper, securityContext: {capabilities: {add: [SYS_ADMIN, CHOWN]}, seLinuxOptions: {type: spc_t, user: root}}}
status:
  phase: Failed
  nominatedNodeName: node-2
  conditions: [{type: Initialized, status: "True"}, {type: Ready, status: "False"}]
  initContainerStatuses:
  - {name: sidecar, started: true, ready: true, restartCount: 1, state: {running: {}}, lastState: {terminated: {exitCode: 1, finishedAt: "2021-06-01T00:00:00Z"}}}
  - {name: setup, restartCount: 2, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 0, signal: 9, finishedAt: "2020-06-01T00:00:00Z"}}}
  containerStatuses:
  - {name: app, restartCount: 4, state: {terminated: {exitCode: 0, reason: Completed}}}
  - {name: helper, ready: true, state: {running: {}}}
