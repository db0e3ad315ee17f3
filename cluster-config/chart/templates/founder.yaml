{{- define "allot.founder" -}}
metadata:
  labels: {{- include "allot.labels" . | nindent 4 }}
    app.kubernetes.io/component: founder
spec:
  {{- include "allot.pod" . | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: found
      {{- include "allot.container" . | nindent 6 }}
      args: [cluster, init, --if-needed, --wait=1h, --tls-dir=/etc/allot/admin]
      resources:
        requests: {cpu: 50m, memory: 64Mi}
        limits: {cpu: 500m, memory: 256Mi}
      volumeMounts:
        - {name: admin, mountPath: /etc/allot/admin, readOnly: true}
  volumes:
    - {{- include "allot.certificate" (list . "admin") | nindent 6 }}
{{- end }}

{{- if .Values.found }}
{{- $pod := include "allot.founder" . }}
# It is no hook: `helm install --wait` runs those once the pods are ready, which takes a founded cluster.
apiVersion: batch/v1
kind: Job
metadata:
  # A job's pod cannot be changed, so another pod makes another job.
  name: {{ include "allot.name" . }}-found-{{ sha256sum $pod | trunc 8 }}
  labels: {{- include "allot.labels" . | nindent 4 }}
spec:
  template: {{- $pod | nindent 4 }}
{{- end }}
