{{/* It names a service, and leaves room for what Kubernetes adds to the names of jobs and pods. */}}
{{- define "allot.name" -}}
{{- if not (regexMatch "^[a-z]([a-z0-9-]{0,46}[a-z0-9])?$" .Release.Name) -}}
{{- fail "the release's name must begin with a letter, have no dot, and have at most 48 characters" -}}
{{- end -}}
{{ .Release.Name }}
{{- end }}

{{/* A pod's search list adds the cluster's own domain, whatever that is. */}}
{{- define "allot.domain" -}}
{{ include "allot.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "allot.labels" -}}
app.kubernetes.io/name: allot
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "allot.coordinators" -}}
{{ include "allot.labels" . }}
app.kubernetes.io/component: coordinator
{{- end }}

{{/* With the next, this meets the "restricted" level of Pod Security. */}}
{{- define "allot.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
{{- with pick .Values "imagePullSecrets" "nodeSelector" "tolerations" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "allot.container" -}}
image: {{ required "`image` is not set. Push the image of `make image`, and give --set image=NAME:TAG" .Values.image | quote }}
envFrom:
  - configMapRef:
      name: {{ include "allot.name" . | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* The volume of a role's certificate. It takes a list of the chart's context and the role. */}}
{{- define "allot.certificate" -}}
{{- $chart := first . }}{{ $role := last . -}}
name: {{ $role }}
secret:
  secretName: {{ get $chart.Values.tls (print $role "Secret") | default (print $chart.Release.Name "-" $role) | quote }}
  defaultMode: 0440
{{- end }}
