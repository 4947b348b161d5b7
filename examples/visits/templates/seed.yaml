apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-seed
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  template:
    metadata:
      labels: { {{ .Release.Name }}-database: client}
    spec:
      restartPolicy: OnFailure
      containers:
        - name: seed
          image: {{ .Values.database.image }}
          command: [redis-cli, -e, -h, {{ .Release.Name }}-database, set, greeting, {{ .Values.greeting | quote }}]
