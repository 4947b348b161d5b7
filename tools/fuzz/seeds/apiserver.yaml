apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: fuzz-seed}
spec:
  request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlIR01HNENBUUF3RERFS01BZ0dBMVVFQXd3QllUQlpNQk1HQnlxR1NNNDlBZ0VHQ0NxR1NNNDlBd0VIQTBJQQpCUFZDMW85Qms2bm94NTV2dWQ0bFB4Sy90d2ZDV2xzNUp6WVY4SGVPcXVja21pRVNwRmpySWxza1l4M05nREJ5Ck4rU0lmbnBwMmpHcTFBNDFtUEdUeDhLZ0FEQUtCZ2dxaGtqT1BRUURBZ05JQURCRkFpRUF6UTd2WmpMWWNFS2oKcVdPbUU2KzZ2ZGdhdDBSR01rbVpLREdQVC9PdWwyQUNJRFVvTFZia3p6dktGR2lLTlI2Zk9NVW93S1BtckQxNApITW53blk2alFweC8KLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==
  signerName: example.com/signer
  expirationSeconds: 3600
  usages: [digital signature, client auth]
status:
  conditions: [{type: Failed, status: "True", reason: Refused}]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
# Upstream writes the status of a stored one, which would race with the updates.
metadata: {name: fuzz-seed, annotations: {kubette.dev/create-only: ""}}
spec:
  priorityLevelConfiguration: {name: workload-low}
  matchingPrecedence: 8000
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - {kind: User, user: {name: a}}
    - {kind: Group, group: {name: a}}
    - {kind: ServiceAccount, serviceAccount: {namespace: a, name: "*"}}
    resourceRules: [{verbs: [get, list], apiGroups: ["*"], resources: [pods], namespaces: [a]}]
    nonResourceRules: [{verbs: ["*"], nonResourceURLs: [/healthz, /metrics/*]}]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: fuzz-seed}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 1
    lendablePercent: 10
    borrowingLimitPercent: 50
    limitResponse: {type: Queue, queuing: {queues: 16, handSize: 4}}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.remote.example.com}
spec:
  group: remote.example.com
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 10
  insecureSkipTLSVerify: true
  service: {namespace: a, name: a}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.local.example.com}
spec: {group: local.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 10}
