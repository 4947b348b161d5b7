apiVersion: v1
kind: ServiceAccount
metadata: {name: robot}
secrets: [{name: robot-token}]
imagePullSecrets: [{name: registry}]
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reader}
rules:
- {apiGroups: [""], resources: [pods, pods/log], resourceNames: [a], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: fuzz-reader}
rules:
- {apiGroups: [apps], resources: [deployments], verbs: [list]}
- {nonResourceURLs: [/healthz], verbs: [get]}
aggregationRule:
  clusterRoleSelectors:
  - matchLabels: {team: a}
    matchExpressions: [{key: tier, operator: In, values: [web]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: readers}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}
subjects:
- {kind: User, name: fuzz-user}
- {kind: ServiceAccount, name: robot}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: fuzz-readers}
roleRef: {kind: ClusterRole, name: fuzz-reader}
subjects:
- {kind: Group, name: fuzz-group}
- {kind: ServiceAccount, name: robot, namespace: fuzz}
