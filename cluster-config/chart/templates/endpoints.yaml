{{- $endpoints := list }}
{{- range until (int .Values.replicas) }}
{{- $endpoints = append $endpoints (printf "%s-%d.%s:7400" $.Release.Name . (include "allot.domain" $)) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "allot.name" . | quote }}
  labels: {{- include "allot.labels" . | nindent 4 }}
data:
  ALLOT_ENDPOINTS: {{ join "," $endpoints | quote }}
