# Prometheus rules for one belfry cluster per scrape job. docs/monitoring.md says what to do about each.
groups:
  - name: belfry
    rules:
      - alert: BelfryNodeDown
        expr: up{job=~".*belfry.*"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: BelfryNoLeader
        expr: belfry_raft_has_leader == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} knows of no leader. Key commands fail there; pub/sub goes on."

      - alert: BelfryFrequentElections
        expr: max by (job) (delta(belfry_raft_term[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "The cluster has held more than five elections in 15 minutes."

      - alert: BelfryStorageFailed
        expr: belfry_storage_failed == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its data directory."

      - alert: BelfryLinkDown
        expr: belfry_peer_up == 0
        for: 15s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not linked with {{ $labels.peer }}."

      - alert: BelfryPeerLagging
        expr: belfry_peer_lag_bytes > on (job, instance) group_left 0.5 * belfry_limit_bytes{setting="replay-bytes"}
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "What {{ $labels.peer }} has yet to take fills over half the replay ring of {{ $labels.instance }}."

      - alert: BelfryMessagesMissed
        expr: increase(belfry_peer_received_gaps_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Subscribers on {{ $labels.instance }} missed messages from {{ $labels.peer }}, and were told."

      - alert: BelfrySubscribersEvicted
        expr: increase(belfry_evictions_total{reason=~"backlog|total_backlog|total_input"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is closing clients at its {{ $labels.reason }} limit."

      - alert: BelfryBacklogsNearLimit
        expr: belfry_backlog_bytes > on (job, instance) 0.8 * belfry_limit_bytes{setting="max-total-backlog"}
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Backlogs on {{ $labels.instance }} take over 80% of max-total-backlog."

      - alert: BelfryKeyspaceNearLimit
        expr: belfry_keyspace_bytes > on (job, instance) 0.9 * belfry_limit_bytes{setting="max-keyspace"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Keys on {{ $labels.instance }} take over 90% of max-keyspace."

      - alert: BelfryExpiryLate
        expr: histogram_quantile(0.99, rate(belfry_expiry_delay_seconds_bucket[5m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Keys on {{ $labels.instance }} expire more than a second late."

      - alert: BelfryAcksSlow
        expr: rate(belfry_ack_wait_seconds_total[5m]) / rate(belfry_ack_waits_total[5m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Publishes on {{ $labels.instance }} wait over 100 ms for peers, on average."

      - alert: BelfryFailedLogins
        expr: sum by (job) (increase(belfry_failed_logins_total[5m])) > 20
        labels: {severity: warning}
        annotations:
          summary: "More than 20 logins have failed in five minutes."

      - alert: BelfryUsersNotReloaded
        expr: belfry_access_reload_failed == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its changed users or passwords, and keeps the old ones."

      - alert: BelfryCertificateExpiring
        expr: belfry_tls_certificate_expiry_seconds - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.setting }} of {{ $labels.instance }} expires within a week."

      - alert: BelfryGroupFallingBehind
        expr: belfry_streams_longest_lag > 10000 and deriv(belfry_streams_longest_lag[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A consumer group is over 10,000 entries behind and losing ground, as {{ $labels.instance }} sees it."

      - alert: BelfryEntryStuck
        expr: belfry_streams_oldest_pending_seconds > 600
        labels: {severity: warning}
        annotations:
          summary: "A consumer has held an entry for over ten minutes, as {{ $labels.instance }} sees it."
