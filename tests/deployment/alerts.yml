# For `promtool test rules`: each alert fires on its cause, and none on a healthy cluster.
rule_files: [../../cluster-config/alerts.yml]

tests:
  - name: healthy
    interval: 1m
    input_series:
      - {series: 'up{job="allot", instance="a"}', values: 1x20}
      - {series: 'allot_ready{job="allot", instance="a"}', values: 1x10 0 1x9}
      - {series: 'allot_leader{job="allot", instance="a"}', values: 1x20}
      - {series: 'allot_leader{job="allot", instance="b"}', values: 0x20}
      - {series: 'allot_voters{job="allot", instance="a"}', values: 3x20}
      - {series: 'allot_voters{job="allot", instance="b"}', values: 0x20}
      - {series: 'allot_learners{job="allot", instance="a"}', values: 0x10 1 0x9}
      - {series: 'allot_leader_changes_total{job="allot", instance="a"}', values: 1x10 4x10}
      - {series: 'allot_sync_seconds_bucket{job="allot", instance="a", le="0.004"}', values: 0+9x20}
      - {series: 'allot_sync_seconds_bucket{job="allot", instance="a", le="+Inf"}', values: 0+9x20}
      - {series: 'allot_abandoned_moves{job="allot", instance="a"}', values: 0x20}
      - {series: 'allot_limit{job="allot", instance="a", name="scans"}', values: 100x20}
      - {series: 'allot_limit_used{job="allot", instance="a", name="scans"}', values: 80x20}
      - {series: 'allot_shed_requests_total{job="allot", instance="a"}', values: 5x20}
      - {series: 'allot_repairing{job="allot", instance="a"}', values: 0x20}
      - {series: 'allot_dropped_log_lines_total{job="allot", instance="a"}', values: 7x20}
      - {series: 'allot_certificate_expiry_timestamp_seconds{job="allot"}', values: 9000000x20}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}

  - name: troubled
    interval: 1m
    input_series:
      - {series: 'up{job="allot", instance="b"}', values: 0x20}
      - {series: 'allot_ready{job="allot", instance="c"}', values: 0x20}
      - {series: 'allot_leader{job="allot", instance="a"}', values: 1x20}
      - {series: 'allot_voters{job="allot", instance="a"}', values: 2x20}
      - {series: 'allot_learners{job="allot", instance="a"}', values: 1x20}
      - {series: 'allot_leader_changes_total{job="allot", instance="a"}', values: 0+1x20}
      - {series: 'allot_sync_seconds_bucket{job="allot", instance="a", le="0.128"}', values: 0x20}
      - {series: 'allot_sync_seconds_bucket{job="allot", instance="a", le="+Inf"}', values: 0+9x20}
      - {series: 'allot_abandoned_moves{job="allot", instance="a"}', values: 1x20}
      - {series: 'allot_limit{job="allot", instance="a", name="scans"}', values: 100x20}
      - {series: 'allot_limit_used{job="allot", instance="a", name="scans"}', values: 81x20}
      - {series: 'allot_limit{job="allot", instance="a", name="connections"}', values: 64x20}
      - {series: 'allot_limit_used{job="allot", instance="a", name="connections"}', values: 64x20}
      - {series: 'allot_repairing{job="allot", instance="a"}', values: 1x20}
      - {series: 'allot_dropped_log_lines_total{job="allot", instance="a"}', values: 0+1x20}
      - {series: 'allot_shed_requests_total{job="allot", instance="a"}', values: 0+1x20}
      - {series: 'allot_certificate_expiry_timestamp_seconds{job="allot"}', values: 900000x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="AllotNodeDown"}', value: 2}
          - {labels: '{alertname="AllotTooFewMembers"}', value: 1}
          - {labels: '{alertname="AllotUnfinishedMemberChange"}', value: 1}
          - {labels: '{alertname="AllotFrequentElections"}', value: 1}
          - {labels: '{alertname="AllotSlowDisk"}', value: 1}
          - {labels: '{alertname="AllotAbandonedMove"}', value: 1}
          - {labels: '{alertname="AllotNearLimit"}', value: 2}
          - {labels: '{alertname="AllotAtLimit"}', value: 1}
          - {labels: '{alertname="AllotDamagedData"}', value: 1}
          - {labels: '{alertname="AllotDroppedLogLines"}', value: 1}
          - {labels: '{alertname="AllotSheddingLoad"}', value: 1}
          - {labels: '{alertname="AllotCertificateExpiring"}', value: 1}

  - name: leaderless
    interval: 1m
    input_series:
      - {series: 'allot_leader{job="allot", instance="a"}', values: 0x5}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="AllotNoLeader"}', value: 1}]

  - name: confined
    interval: 1m
    input_series:
      - {series: 'allot_leader{job="allot", instance="a"}', values: 1x9}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: [{labels: '{alertname="AllotAbandonedMovesUnseen"}', value: 1}]
