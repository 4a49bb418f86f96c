# For `promtool test rules`: all is well for ten minutes, and then everything goes wrong.
rule_files: [../../deploy/monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="belfry", instance="a"}', values: 1+0x10 0+0x10}
      - {series: 'belfry_raft_has_leader{job="belfry", instance="a"}', values: 1+0x10 0+0x10}
      - {series: 'belfry_raft_term{job="belfry", instance="a"}', values: 1+0x10 2+1x10}
      - {series: 'belfry_storage_failed{job="belfry", instance="a"}', values: 0+0x10 1+0x10}
      - {series: 'belfry_peer_up{job="belfry", instance="a", peer="b"}', values: 1+0x10 0+0x10}
      - {series: 'belfry_peer_lag_bytes{job="belfry", instance="a", peer="b"}', values: 40+0x10 60+0x10}
      - {series: 'belfry_peer_received_gaps_total{job="belfry", instance="a", peer="b"}', values: 0+0x10 1+1x10}
      - {series: 'belfry_evictions_total{job="belfry", instance="a", reason="backlog"}', values: 0+0x10 1+1x10}
      - {series: 'belfry_evictions_total{job="belfry", instance="a", reason="killed"}', values: 0+1x21}
      - {series: 'belfry_backlog_bytes{job="belfry", instance="a"}', values: 70+0x10 90+0x10}
      - {series: 'belfry_keyspace_bytes{job="belfry", instance="a"}', values: 80+0x10 95+0x10}
      - {series: 'belfry_limit_bytes{job="belfry", instance="a", setting="replay-bytes"}', values: 100+0x21}
      - {series: 'belfry_limit_bytes{job="belfry", instance="a", setting="max-total-backlog"}', values: 100+0x21}
      - {series: 'belfry_limit_bytes{job="belfry", instance="a", setting="max-keyspace"}', values: 100+0x21}
      - {series: 'belfry_expiry_delay_seconds_bucket{job="belfry", instance="a", le="0.1"}', values: 0+1x10 10+0x10}
      - {series: 'belfry_expiry_delay_seconds_bucket{job="belfry", instance="a", le="10"}', values: 0+1x21}
      - {series: 'belfry_expiry_delay_seconds_bucket{job="belfry", instance="a", le="+Inf"}', values: 0+1x21}
      - {series: 'belfry_ack_waits_total{job="belfry", instance="a"}', values: 0+100x21}
      - {series: 'belfry_ack_wait_seconds_total{job="belfry", instance="a"}', values: 0+1x10 60+50x10}
      - {series: 'belfry_failed_logins_total{job="belfry", instance="a", listener="resp"}', values: 0+1x10 20+10x10}
      - {series: 'belfry_access_reload_failed{job="belfry", instance="a"}', values: 0+0x10 1+0x10}
      # A week and 15 minutes.
      - {series: 'belfry_tls_certificate_expiry_seconds{job="belfry", instance="a", setting="tls-cert"}', values: 605700+0x21}
      - {series: 'belfry_streams_longest_lag{job="belfry", instance="a"}', values: 20000+0x10 21000+1000x10}
      - {series: 'belfry_streams_oldest_pending_seconds{job="belfry", instance="a"}', values: 30+0x10 120+60x10}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 17}]
