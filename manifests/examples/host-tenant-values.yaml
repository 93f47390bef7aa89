# Values for hostfit's chart, on a host whose own scheduler consults hostfit too.
hostTenant:
  enabled: true
  nodeNames: [control-plane-1, control-plane-2]
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
service:
  # A free address in the cluster's Service range.
  clusterIP: 10.96.0.20
