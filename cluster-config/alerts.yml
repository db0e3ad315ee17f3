# Prometheus alert rules, for one cluster that is scraped as the job "allot".
groups:
  - name: allot
    rules:
      - alert: AllotNoLeader
        expr: absent(allot_leader{job="allot"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No coordinator leads with a quorum, so nothing is served. Run `allot status`.

      - alert: AllotNodeDown
        expr: up{job="allot"} == 0 or allot_ready{job="allot"} == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down or not ready. Run `allot status`."

      - alert: AllotTooFewMembers
        expr: max(allot_voters{job="allot"} and allot_leader == 1) < 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The loss of one coordinator would stop the cluster. Run `allot member add`.

      - alert: AllotUnfinishedMemberChange
        expr: max(allot_learners{job="allot"} and allot_leader == 1) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A new coordinator does not vote yet. Run `allot status`.

      - alert: AllotFrequentElections
        expr: max(increase(allot_leader_changes_total{job="allot"}[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: The leader keeps changing. Check the network and disks, or raise `election_timeout`.

      - alert: AllotSlowDisk
        expr: histogram_quantile(0.99, rate(allot_sync_seconds_bucket{job="allot"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Syncs on {{ $labels.instance }} take over 100 ms. Give it a disk of its own."

      - alert: AllotAbandonedMove
        expr: max(allot_abandoned_moves{job="allot"} and allot_leader == 1) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A move has lost its mover, and keeps scans out. Run `allot storage list`.

      - alert: AllotAbandonedMovesUnseen
        expr: allot_leader{job="allot"} == 1 unless allot_abandoned_moves
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Prometheus may not see abandoned moves. Run `allot access allow NAME reader --prefix ''` for its certificate.

      - alert: AllotNearLimit
        expr: max by (name) (allot_limit_used{job="allot"} / allot_limit) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 80% of the limit {{ $labels.name }} is used. `allot status` says what to do."

      - alert: AllotAtLimit
        expr: max by (name) (allot_limit_used{job="allot"} / allot_limit) >= 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The limit {{ $labels.name }} is reached, so work is refused. `allot status` says what to do."

      - alert: AllotSheddingLoad
        expr: rate(allot_shed_requests_total{job="allot"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is overloaded, or a client floods it or does not read its replies."

      - alert: AllotDamagedData
        expr: allot_repairing{job="allot"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost data to damage. Run `allot status`, and check its disk."

      - alert: AllotDroppedLogLines
        expr: increase(allot_dropped_log_lines_total{job="allot"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops lines of its log. Check what reads its standard error."

      - alert: AllotCertificateExpiring
        expr: allot_certificate_expiry_timestamp_seconds{job="allot"} - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} ends within two weeks. Run `allot certs`."
