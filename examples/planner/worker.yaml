# For `kubette plan -f examples/planner/dump.json --fit examples/planner/worker.yaml`, or `--apply`.
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker, namespace: shop}
spec:
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      containers:
        - name: main
          image: registry.example.com/worker:1.0
          resources:
            requests: {cpu: 500m, memory: 1Gi}
