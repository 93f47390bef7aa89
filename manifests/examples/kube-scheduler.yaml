# For the host's own kube-scheduler, with the values in host-tenant-values.yaml. It is the output of:
#   hostfit scheduler-config --url https://10.96.0.20 --tenant host --kubeconfig /etc/kubernetes/scheduler.conf --tls-dir /etc/kubernetes/hostfit --tls-server-name hostfit.hostfit.svc --leader-elect
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
leaderElection:
  leaderElect: true
percentageOfNodesToScore: 100
podInitialBackoffSeconds: 1
podMaxBackoffSeconds: 1
profiles:
- schedulerName: default-scheduler
  plugins:
    score:
      disabled:
      - name: NodeResourcesFit
      - name: NodeResourcesBalancedAllocation
extenders:
- urlPrefix: https://10.96.0.20/tenants/host
  filterVerb: filter
  prioritizeVerb: prioritize
  preemptVerb: preempt
  bindVerb: bind
  weight: 1
  nodeCacheCapable: true
  ignorable: false
  tlsConfig:
    caFile: /etc/kubernetes/hostfit/ca.crt
    certFile: /etc/kubernetes/hostfit/tls.crt
    keyFile: /etc/kubernetes/hostfit/tls.key
    serverName: hostfit.hostfit.svc
