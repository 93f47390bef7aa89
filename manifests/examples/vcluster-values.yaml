# Helm values for the vcluster "dev" in the namespace "team-a", as `hostfit connect` prints them. So does:
#   hostfit scheduler-config --url https://hostfit.hostfit.svc:443 --tenant dev.team-a --vcluster-values --tls-secret hostfit-dev
sync:
  fromHost:
    nodes:
      enabled: true
controlPlane:
  distro:
    k8s:
      scheduler:
        extraArgs:
        - --config=/etc/hostfit/scheduler.yaml
        enabled: true
  statefulSet:
    pods:
      annotations:
        hostfit.io/scheduler-config: |
          apiVersion: kubescheduler.config.k8s.io/v1
          kind: KubeSchedulerConfiguration
          clientConnection:
            kubeconfig: /data/pki/scheduler.conf
          leaderElection:
            leaderElect: false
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
          - urlPrefix: https://hostfit.hostfit.svc:443/tenants/dev.team-a
            filterVerb: filter
            prioritizeVerb: prioritize
            preemptVerb: preempt
            bindVerb: bind
            weight: 1
            nodeCacheCapable: true
            ignorable: false
            tlsConfig:
              caFile: /etc/hostfit/ca.crt
              certFile: /etc/hostfit/tls.crt
              keyFile: /etc/hostfit/tls.key
    persistence:
      addVolumes:
      - name: hostfit
        projected:
          sources:
          - downwardAPI:
              items:
              - path: scheduler.yaml
                fieldRef:
                  fieldPath: metadata.annotations['hostfit.io/scheduler-config']
          - secret:
              name: hostfit-dev
      addVolumeMounts:
      - name: hostfit
        mountPath: /etc/hostfit
        readOnly: true
