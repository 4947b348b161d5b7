apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-web
data:
  index.cgi: |
    #!/bin/sh
    ask() { printf '%s\r\nQUIT\r\n' "$1" | nc {{ .Release.Name }}-database 6379 | tr -d '\r'; }
    greeting=$(ask 'GET greeting' | sed -n '/^[$][0-9]/{n;p;}')
    visits=$(ask 'INCR visits' | sed -n 's/^://p')
    printf 'Content-Type: text/plain\r\n\r\n%s, visitor %s.\n' "$greeting" "$visits"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-web
spec:
  replicas: {{ .Values.web.replicas }}
  selector:
    matchLabels: {app: {{ .Release.Name }}-web}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-web, {{ .Release.Name }}-database: client}
    spec:
      terminationGracePeriodSeconds: 1 # httpd has no handler for SIGTERM
      containers:
        - name: web
          image: {{ .Values.web.image }}
          command: [httpd, -f, -p, "8080", -h, /srv]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            tcpSocket: {port: http}
            periodSeconds: 1
          volumeMounts:
            - {name: pages, mountPath: /srv/cgi-bin}
      volumes:
        - name: pages
          configMap: {name: {{ .Release.Name }}-web, defaultMode: 0555}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-web
spec:
  selector: {app: {{ .Release.Name }}-web}
  ports:
    - {port: 80, targetPort: http}
