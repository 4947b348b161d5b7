apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-test
  annotations:
    helm.sh/hook: test
spec:
  restartPolicy: Never
  containers:
    - name: test
      image: {{ .Values.web.image }}
      env:
        - {name: GREETING, value: {{ .Values.greeting | quote }}}
      command:
        - sh
        - -ec
        - |
          wget -qO- http://{{ .Release.Name }}-web | grep -F "$GREETING, visitor " | grep '[0-9][.]$'
          # This pod is no client of the database, so the policy must keep it out.
          if echo QUIT | nc -w 1 {{ .Release.Name }}-database 6379; then exit 1; fi
