image:
  # Required: where you pushed the image built from deploy/Dockerfile.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 3

# Any setting of `belfry serve`, by its name in the config file.
settings:
  log-format: json

# A Secret of yours with the keys password, cluster-secret and metrics-password.
# If empty, the chart makes one with random values and keeps it over upgrades. That needs access to
# the cluster, so `helm template` and Argo CD must name one.
existingSecret: ""

# Further users, as in the config file. They are stored in a Secret, and a change reaches the
# running nodes once Kubernetes has refreshed its files.
#   shop: {password: "...", publish: ["orders.*"], subscribe: ["orders.*"]}
users: {}

tls:
  # A kubernetes.io/tls Secret that turns on TLS for RESP, gRPC and HTTP. For cluster-mode and
  # Sentinel clients, which dial single pods, it must also name *.FULLNAME-nodes.NAMESPACE.svc.
  secret: ""
  # Require client certificates from that Secret's ca.crt.
  verifyClients: false
  # A Secret with tls.crt, tls.key and ca.crt that turns on mutual TLS between nodes.
  # The certificate must name *.FULLNAME-nodes.NAMESPACE.svc.
  peerSecret: ""

service:
  type: ClusterIP
  annotations: {}

storage:
  size: 8Gi
  # The cluster's default class, if empty.
  className: ""

resources:
  requests:
    cpu: 500m
    memory: 1Gi
  limits:
    # At least twice max-keyspace, for the install of a snapshot, plus the buffers: 2944Mi with the
    # default settings. The chart refuses less. The rest is for connections and subscriptions.
    memory: 4Gi

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
  # The endpoint's tlsConfig, for when tls.secret is set.
  tlsConfig: {}

podAnnotations: {}
nodeSelector: {}
tolerations: []
# If empty, the nodes prefer different hosts and zones.
affinity: {}
