# docs/kubernetes.md is the guide to this chart.

# Required. Where you have pushed the image of `make image`, with its tag.
image: ""
imagePullSecrets: []

# The number of coordinators. Three survive the loss of one, and five of two.
replicas: 3

# Founds the cluster if no coordinator belongs to one. Turn it off to restore a backup instead.
found: true

# Each secret has ca.crt, tls.crt and tls.key. They default to RELEASE-coordinator and RELEASE-admin.
tls:
  coordinatorSecret: ""
  adminSecret: ""

# Each coordinator's volume. Kubernetes refuses a change of these after the installation.
storage:
  size: 10Gi
  # Empty for the default class. Each write waits for a sync of this disk.
  className: ""

# No two coordinators run on machines that agree in this label. Empty lets them share a machine.
spreadBy: kubernetes.io/hostname
nodeSelector: {}
tolerations: []

# Give each three times the limit total_memory_bytes, which is 1 GiB unless you change it.
resources:
  requests:
    cpu: 500m
    memory: 3Gi

# Any of election_timeout, hold_rules, log_format, snapshot_bytes and snapshot_entries, as in docs/cluster.md.
settings: {}
