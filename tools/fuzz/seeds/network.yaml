apiVersion: v1
kind: Service
metadata: {name: internal, annotations: {service.kubernetes.io/topology-aware-hints: auto}}
spec:
  selector: {app: a}
  ports: [{name: http, port: 80, targetPort: web, appProtocol: http}, {name: dns, port: 53, protocol: UDP}]
  externalIPs: [192.0.2.1]
  sessionAffinity: ClientIP
  sessionAffinityConfig: {clientIP: {timeoutSeconds: 60}}
  trafficDistribution: PreferClose
  ipFamilyPolicy: PreferDualStack
---
apiVersion: v1
kind: Service
metadata: {name: pinned}
spec:
  clusterIP: 10.96.0.77
  clusterIPs: [10.96.0.77]
  ipFamilies: [IPv4]
  type: NodePort
  ports: [{name: a, port: 53, nodePort: 30053}, {name: b, port: 53, protocol: UDP, nodePort: 30053}]
---
apiVersion: v1
kind: Service
metadata: {name: balanced}
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  healthCheckNodePort: 30054
  loadBalancerClass: example.com/balancer
  loadBalancerIP: 192.0.2.2
  loadBalancerSourceRanges: [192.0.2.0/24]
  ports: [{port: 443, nodePort: 30055}]
status:
  loadBalancer: {ingress: [{ip: 192.0.2.2, ports: [{port: 443, protocol: TCP}]}, {hostname: a.example.com}]}
---
apiVersion: v1
kind: Service
metadata: {name: headless}
spec: {clusterIP: None, ipFamilies: [IPv6]}
---
apiVersion: v1
kind: Service
metadata: {name: alias}
spec: {type: ExternalName, externalName: db.example.com.}
---
apiVersion: v1
kind: Endpoints
metadata: {name: seed}
subsets:
- addresses: [{ip: 192.0.2.1, hostname: a, nodeName: a, targetRef: {kind: Pod, name: a}}, {ip: "2001:db8::1"}]
  notReadyAddresses: [{ip: 192.0.2.2}]
  ports: [{name: a, port: 80, appProtocol: http}, {name: b, port: 53, protocol: UDP}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: seed, labels: {kubernetes.io/service-name: a}}
addressType: IPv4
endpoints:
- addresses: [192.0.2.1, 192.0.2.2]
  conditions: {ready: true}
  hostname: a
  nodeName: a
  zone: a
  hints: {forZones: [{name: a}], forNodes: [{name: a}]}
ports: [{name: a, port: 80, appProtocol: http}, {protocol: UDP}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: named}
addressType: FQDN
endpoints: [{addresses: [a.example.com]}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: six}
addressType: IPv6
endpoints: [{addresses: ["2001:db8::1"]}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: seed, annotations: {kubernetes.io/ingress.class: edge}}
spec:
  ingressClassName: edge
  defaultBackend: {resource: {apiGroup: example.com, kind: Bucket, name: a}}
  tls: [{hosts: [a.example.com, "*.example.com"], secretName: a}]
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /a, pathType: Prefix, backend: {service: {name: a, port: {number: 80}}}}
      - {pathType: ImplementationSpecific, backend: {service: {name: b, port: {name: http}}}}
  - host: "*.example.com"
status:
  loadBalancer: {ingress: [{ip: 192.0.2.1}, {hostname: a.example.com}]}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: fuzz-seed}
spec:
  controller: example.com/edge
  parameters: {apiGroup: example.com, kind: Settings, name: a, scope: Namespace, namespace: a}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: seed}
spec:
  podSelector: {matchLabels: {app: a}, matchExpressions: [{key: tier, operator: In, values: [b, a]}]}
  policyTypes: [Ingress, Egress]
  ingress:
  - ports: [{port: 80, endPort: 90}, {port: dns, protocol: UDP}]
    from: [{podSelector: {}, namespaceSelector: {matchLabels: {team: a}}}]
  egress:
  - to: [{ipBlock: {cidr: 192.0.2.0/24, except: [192.0.2.0/28]}}]
---
apiVersion: networking.k8s.io/v1
kind: IPAddress
metadata: {name: 192.0.2.9}
spec: {parentRef: {group: example.com, resource: gateways, namespace: a, name: a}}
---
apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
metadata: {name: fuzz-seed}
spec: {cidrs: [198.51.100.0/24, "2001:db8::/112"]}
