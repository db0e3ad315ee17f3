apiVersion: v1
kind: Service
metadata:
  name: {{ include "allot.name" . | quote }}
  labels: {{- include "allot.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # No coordinator is ready until it has found the others by name.
  publishNotReadyAddresses: true
  selector: {{- include "allot.coordinators" . | nindent 4 }}
  ports:
    - name: allot
      port: 7400
