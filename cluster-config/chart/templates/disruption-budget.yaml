apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "allot.name" . | quote }}
  labels: {{- include "allot.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "allot.coordinators" . | nindent 6 }}
