global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: belfry
    basic_auth:
      username: metrics
      password_file: /secrets/metrics/password
    static_configs:
      - targets: ["node1:8379", "node2:8379", "node3:8379"]
