# Ships each node's container logs. With `kubette` on your PATH:
#   kubette up --runtime process -f examples/nodes/ship-logs.yaml
# To send them to an OpenTelemetry collector instead of a file, use --to=http://127.0.0.1:4318.
apiVersion: v1
kind: ServiceAccount
metadata: {name: ship-logs, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ship-logs}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ship-logs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ship-logs}
subjects:
  - {kind: ServiceAccount, name: ship-logs, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: ship-logs, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: ship-logs}
  template:
    metadata:
      labels: {app: ship-logs}
    spec:
      serviceAccountName: ship-logs
      # Twice the default, so that a backlog can be sent. --grace must match it.
      terminationGracePeriodSeconds: 60
      tolerations:
        - operator: Exists
      containers:
        - name: ship-logs
          image: kubette
          command: [kubette, ship-logs, --to=logs.jsonl, --positions=positions.json, --grace=60]
          workingDir: /var/lib/ship-logs
          volumeMounts:
            - {name: logs, mountPath: /var/log/pods, readOnly: true}
            - {name: state, mountPath: /var/lib/ship-logs}
      volumes:
        - name: logs
          hostPath: {path: /var/log/pods}
        - name: state
          hostPath: {path: /var/lib/ship-logs, type: DirectoryOrCreate}
