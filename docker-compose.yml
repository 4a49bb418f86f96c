# Three belfry nodes, with a password and a cluster secret made on the first start.
#
#   docker compose up -d
#   docker compose exec node1 belfry secret --show /secrets/password
#
# `--profile balancer` adds HAProxy; `--profile monitoring` adds Prometheus and Grafana.

x-belfry: &belfry
  image: ${BELFRY_IMAGE:-belfry:local}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  restart: unless-stopped
  # Otherwise Docker asks the host's DNS for a node that is down, and may find a stranger.
  dns: 127.0.0.1

x-node: &node
  <<: [*belfry, *service]
  depends_on:
    secrets: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, belfry, health]
    interval: 2s
    timeout: 5s
    retries: 5
    start_period: 1m

x-settings: &settings
  BELFRY_PEER: 0.0.0.0:9379
  BELFRY_PEERS: node1:9379,node2:9379,node3:9379
  BELFRY_CLUSTER_SECRET_FILE: /secrets/cluster
  BELFRY_PASSWORD_FILE: /secrets/password
  BELFRY_USERS: metrics = { password-file = "/secrets/metrics/password" }
  # For the health check, and for `docker compose exec node1 belfry sub ...`.
  BELFRY_CLIENT_PASSWORD_FILE: /secrets/password

services:
  # Makes the secrets that do not exist yet, and exits.
  secrets:
    <<: *belfry
    build: {context: ., dockerfile: deploy/Dockerfile, args: [BUILDER]}
    command: [secret, /secrets/cluster, /secrets/password, /secrets/metrics/password, /secrets/metrics/grafana]
    network_mode: none
    volumes: ["secrets:/secrets", "metrics-secret:/secrets/metrics"]

  node1:
    <<: *node
    environment:
      <<: *settings
      BELFRY_ADVERTISE: node1:9379
      BELFRY_PUBLISHED: 127.0.0.1:${RESP1:-6379},127.0.0.1:${CLUSTER1:-16379},127.0.0.1:${SENTINEL1:-26379}
    ports:
      - 127.0.0.1:${RESP1:-6379}:6379
      - 127.0.0.1:${GRPC1:-7379}:7379
      - 127.0.0.1:${HTTP1:-8379}:8379
      - 127.0.0.1:${CLUSTER1:-16379}:16379
      - 127.0.0.1:${SENTINEL1:-26379}:26379
    volumes: ["node1:/data", "secrets:/secrets:ro", "metrics-secret:/secrets/metrics:ro"]

  node2:
    <<: *node
    environment:
      <<: *settings
      BELFRY_ADVERTISE: node2:9379
      BELFRY_PUBLISHED: 127.0.0.1:${RESP2:-6380},127.0.0.1:${CLUSTER2:-16380},127.0.0.1:${SENTINEL2:-26380}
    ports:
      - 127.0.0.1:${RESP2:-6380}:6379
      - 127.0.0.1:${GRPC2:-7380}:7379
      - 127.0.0.1:${HTTP2:-8380}:8379
      - 127.0.0.1:${CLUSTER2:-16380}:16379
      - 127.0.0.1:${SENTINEL2:-26380}:26379
    volumes: ["node2:/data", "secrets:/secrets:ro", "metrics-secret:/secrets/metrics:ro"]

  node3:
    <<: *node
    environment:
      <<: *settings
      BELFRY_ADVERTISE: node3:9379
      BELFRY_PUBLISHED: 127.0.0.1:${RESP3:-6381},127.0.0.1:${CLUSTER3:-16381},127.0.0.1:${SENTINEL3:-26381}
    ports:
      - 127.0.0.1:${RESP3:-6381}:6379
      - 127.0.0.1:${GRPC3:-7381}:7379
      - 127.0.0.1:${HTTP3:-8381}:8379
      - 127.0.0.1:${CLUSTER3:-16381}:16379
      - 127.0.0.1:${SENTINEL3:-26381}:26379
    volumes: ["node3:/data", "secrets:/secrets:ro", "metrics-secret:/secrets/metrics:ro"]

  balancer:
    <<: *service
    profiles: [balancer]
    image: haproxy:3.2-alpine
    ports: ["127.0.0.1:${RESP0:-6378}:6379", "127.0.0.1:${GRPC0:-7378}:7379"]
    volumes: ["./deploy/compose/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]

  # It has no login, so its port is not published.
  prometheus:
    <<: *service
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    depends_on:
      secrets: {condition: service_completed_successfully}
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - metrics-secret:/secrets/metrics:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    # The owner of the secrets, in the group that owns Grafana's folders.
    user: "65534:0"
    depends_on:
      secrets: {condition: service_completed_successfully}
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/metrics/grafana
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/belfry.json
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./deploy/compose/grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./deploy/monitoring/dashboard.json:/etc/grafana/dashboards/belfry.json:ro
      - metrics-secret:/secrets/metrics:ro

volumes:
  secrets:
  metrics-secret:
  node1:
  node2:
  node3:
  prometheus:
