# Three workers that share one job over files, and may be preempted at any time. See docs/kubernetes.md.
# Put in your own image, command and volume claim.
apiVersion: batch/v1
kind: Job
metadata:
  name: nightly
spec:
  # With no `completions`, pods are replaced until one succeeds, which `allot run` does only once
  # every input is done.
  parallelism: 3
  backoffLimit: 6
  podFailurePolicy:
    rules:
      # Preemption, eviction and the loss of a machine do not count towards that limit.
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: registry.example.com/my-workers:1
          command: [allot, run, nightly, --files, "/data/in/*", --output-dir, /data/out]
          args: [--state, /tmp/allot, --jobs, "2", --, clean, "{}"]
          envFrom:
            # The chart makes this. It has ALLOT_ENDPOINTS.
            - configMapRef:
                name: allot
          env:
            - name: ALLOT_TLS_DIR
              value: /etc/allot/tls
          resources:
            requests:
              cpu: "2"
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
            - name: tls
              mountPath: /etc/allot/tls
              readOnly: true
            - name: tmp
              mountPath: /tmp
      volumes:
        # Every worker must see the same files, so this needs the access mode ReadWriteMany.
        - name: data
          persistentVolumeClaim:
            claimName: nightly-data
        - name: tls
          secret:
            secretName: allot-client
            defaultMode: 0440
        - name: tmp
          emptyDir: {}
