apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "allot.name" . | quote }}
  labels: {{- include "allot.labels" . | nindent 4 }}
spec:
  serviceName: {{ include "allot.name" . | quote }}
  replicas: {{ .Values.replicas }}
  # No pod is ready alone, so none may wait for another to start. Updates still go one at a time.
  podManagementPolicy: Parallel
  # Name servers may give out a pod's old address for this long. An update waits that out before
  # it takes the next pod.
  minReadySeconds: 30
  selector:
    matchLabels: {{- include "allot.coordinators" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "allot.coordinators" . | nindent 8 }}
    spec:
      {{- include "allot.pod" . | nindent 6 }}
      {{- with .Values.spreadBy }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: {{ quote . }}
              labelSelector:
                matchLabels: {{- include "allot.coordinators" $ | nindent 18 }}
      {{- end }}
      containers:
        - name: allot
          {{- include "allot.container" . | nindent 10 }}
          # There is no --id. A node picks one for each new volume, and so is never taken for the
          # member whose volume was lost.
          args:
            - serve
            - --data-dir=/var/lib/allot/data
            - --listen=0.0.0.0:7400
            - --probe-listen=0.0.0.0:7600
            - --advertise=$(POD_NAME).{{ include "allot.domain" . }}:7400
            - --tls-dir=/etc/allot/coordinator
            {{- range $key, $value := .Values.settings }}
            - {{ printf "--%s=%s" (kebabcase $key) (toJson $value | trimAll "\"") | quote }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            # For the commands of `kubectl exec`.
            - name: ALLOT_TLS_DIR
              value: /etc/allot/admin
          ports:
            - name: allot
              containerPort: 7400
            - name: probes
              containerPort: 7600
          # A node reads its whole database before it answers.
          startupProbe:
            httpGet: {path: /livez, port: probes}
            periodSeconds: 2
            failureThreshold: 900
          # This asks nothing of the other nodes, since a restart would not bring back a quorum.
          livenessProbe:
            httpGet: {path: /livez, port: probes}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/allot}
            - {name: coordinator, mountPath: /etc/allot/coordinator, readOnly: true}
            - {name: admin, mountPath: /etc/allot/admin, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {{- include "allot.certificate" (list . "coordinator") | nindent 10 }}
        - {{- include "allot.certificate" (list . "admin") | nindent 10 }}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.storage.size }}
