image:
  # Build it from the repository's Dockerfile, and push it where your nodes can pull it.
  repository: hostfit
  # By default the chart's appVersion.
  tag: ""
  # sha256:…, which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Names the objects. By default the release's name, with "-hostfit" added unless it says so already.
fullnameOverride: ""
replicas: 2

# Serve only the nodes with these labels, such as "pool=gpu". Give each release a namespace of its own.
servedNodes: ""
logLevel: info
# More flags for `hostfit serve`, such as --strategy=pack.
extraArgs: []
# The settings file. The rights that a setting needs are granted with it.
settings: {}
# A DeschedulerPolicy, as a map or as text (--set-file). Without one no pod is moved.
rebalancePolicy: {}

tls:
  # Let cert-manager make the authority and the replicas' certificate. Otherwise the chart does.
  certManager: false
  # A kubernetes.io/tls Secret in this namespace with an authority of yours, used for nothing else.
  authoritySecret: ""

# A CronJob that renews tenants' tokens and certificates. Run `hostfit connect` again for tenants from before.
renewal:
  enabled: false
  schedule: "17 */6 * * *"
  resources:
    requests:
      cpu: 50m
      memory: 128Mi
    limits:
      memory: 256Mi

# The host's own scheduler consults hostfit too, as the tenant "host".
hostTenant:
  enabled: false
  # hostfit's pods then cannot wait for that scheduler. Either name the nodes that run one replica each,
  nodeNames: []
  # or a scheduler that does not consult hostfit.
  schedulerName: ""
  # The API server, by an address that needs no cluster DNS. By default that of the Service default/kubernetes.
  apiServer: ""

service:
  port: 443
  # A fixed address, for a scheduler on the host's network, which has no cluster DNS.
  clusterIP: ""
# The family of the cluster's primary pod addresses: IPv4 or IPv6.
ipFamily: IPv4

# For 5,000 nodes, 150,000 pods and a few dozen tenants.
# There is no cpu limit, because every tenant's scheduler waits on a throttle.
resources:
  requests:
    cpu: 250m
    memory: 384Mi
  limits:
    memory: 2Gi

podDisruptionBudget:
  enabled: true
# By default system-cluster-critical with hostTenant, and none without.
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Replaces the default, which spreads the replicas over nodes and zones.
affinity: {}
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

networkPolicy:
  enabled: false
  # Who may call the extender, besides the other replicas.
  schedulers:
    - namespaceSelector: {}
      podSelector:
        matchLabels:
          app: vcluster
        matchExpressions:
          - {key: vcluster.loft.sh/managed-by, operator: DoesNotExist}
  # Who may reach the ops port: Prometheus, and the API server for `hostfit status`. Empty allows all.
  ops: []

# These two need the Prometheus operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
