apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-database
spec:
  serviceName: {{ .Release.Name }}-database
  selector:
    matchLabels: {app: {{ .Release.Name }}-database}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-database}
    spec:
      containers:
        - name: redis
          image: {{ .Values.database.image }}
          command: [redis-server, --dir, /data, --appendonly, "yes", --protected-mode, "no"]
          readinessProbe:
            exec: {command: [redis-cli, -e, dbsize]}
            periodSeconds: 1
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-database
spec:
  clusterIP: None
  selector: {app: {{ .Release.Name }}-database}
  ports:
    - port: 6379
---
# The database has no password, so only its clients may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-database
spec:
  podSelector:
    matchLabels: {app: {{ .Release.Name }}-database}
  ingress:
    - from:
        - podSelector:
            matchLabels: { {{ .Release.Name }}-database: client}
      ports:
        - port: 6379
