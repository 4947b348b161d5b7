# Two real HTTP servers behind a load balancer:
#   kubette up --runtime process -f examples/nodes/web.yaml
#   curl "http://$(kubectl get service web -o jsonpath='{.status.loadBalancer.ingress[0].ip}'):8000"
apiVersion: v1
kind: ConfigMap
metadata: {name: site}
data:
  index.html: |
    Hello from kubette
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: python:3
          # Pods share this machine's network, so each listens on its own address.
          command: [python3, -u, -m, http.server, "8080", --bind, $(POD_IP)]
          workingDir: /site
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {port: http}
          volumeMounts:
            - {name: site, mountPath: /site}
      volumes:
        - name: site
          configMap: {name: site}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: LoadBalancer
  selector: {app: web}
  ports:
    - {port: 8000, targetPort: http}
