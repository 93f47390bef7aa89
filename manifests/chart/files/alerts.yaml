# Each release is told apart by its namespace and job. docs/operations.md says what to do about each alert.
groups:
  - name: hostfit
    rules:
      - alert: HostfitDown
        # Found by what the targets last exported, so it needs no particular job name.
        expr: >-
          max by (namespace, job) (present_over_time(hostfit_ready[7d]))
          unless max by (namespace, job) (hostfit_ready) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No hostfit replica is ready, so tenants' new pods stay Pending.
          description: Every replica is gone or has lost the host's API server. Run `hostfit doctor`.
      - alert: HostfitNoLeader
        expr: max by (namespace, job) (hostfit_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No hostfit replica leads, so no tenant's pod is bound.
          description: The replicas cannot take their Lease. Run `hostfit doctor`.
      - alert: HostfitLeaderFlapping
        expr: sum by (namespace, job) (increase(hostfit_terms_total[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: hostfit's leader keeps changing, and binds pause each time.
          description: Look for a slow API server, or for replicas that are short of cpu.
      - alert: HostfitReplicaCutOff
        expr: hostfit_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A hostfit replica has lost the host's API server and cannot take over.
          description: The log of {{ $labels.instance }} gives the cause.
      - alert: HostfitTenantUnreachable
        expr: min by (namespace, job) (hostfit_tenants{state="unreachable"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: hostfit cannot reach a tenant, whose new pods stay Pending.
          description: "{{ $value }} tenant(s) are paused, down or refuse hostfit. `hostfit status` names them."
      - alert: HostfitTenantRefused
        expr: max by (namespace, job) (hostfit_tenants{state="refused"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: hostfit cannot use a tenant's Secret, so that tenant's new pods stay Pending.
          description: "`hostfit doctor` names the Secret, and its Events say why."
      - alert: HostfitHoldOverdue
        expr: max by (namespace, job) (hostfit_oldest_hold_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A bound pod has not reached the host, and its room stays held.
          description: "`hostfit status` names the pod. Look for a sync error in its vcluster's log."
      - alert: HostfitBindsFailing
        expr: >-
          sum by (namespace, job) (rate(hostfit_binds_total{outcome="bound"}[5m]))
          / sum by (namespace, job) (rate(hostfit_binds_total[5m])) < 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most of hostfit's binds do not succeed.
          description: The pods' Events give the reason. `hostfit doctor` checks the rights in each tenant.
      - alert: HostfitSlowFilter
        expr: >-
          histogram_quantile(0.99,
          sum by (namespace, job, le) (rate(hostfit_request_seconds_bucket{verb="filter"}[5m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: hostfit is slowing the tenants' schedulers down.
          description: 1% of filter calls take over {{ $value | humanizeDuration }}. Check its cpu.
      - alert: HostfitBypassed
        expr: sum by (namespace, job) (increase(hostfit_unchecked_binds_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: Tenants' pods are being bound without hostfit, and may overcommit a node.
          description: The UNCHECKED column of `hostfit status` names the tenant.
      # A presented certificate is known only while its scheduler is connected, so the last day's counts too.
      - record: hostfit:certificate_seconds_left:min
        expr: >-
          (min by (namespace, job, certificate) (hostfit_certificate_expiry_timestamp_seconds)
          or max by (namespace, job, certificate)
          (last_over_time(hostfit_certificate_expiry_timestamp_seconds{certificate="presented"}[1d])))
          - time()
      - alert: HostfitCertificateExpiring
        # hostfit's own get less notice, because cert-manager renews them 30 days ahead.
        expr: >-
          hostfit:certificate_seconds_left:min < 14 * 86400
          or hostfit:certificate_seconds_left:min{certificate!~"serving|authority"} < 30 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A certificate or token that scheduling depends on runs out within weeks.
          description: "`hostfit doctor` says whose {{ $labels.certificate }} credential it is, and how to renew it."
      - alert: HostfitCertificateAboutToExpire
        expr: hostfit:certificate_seconds_left:min < 3 * 86400
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A certificate or token has under 3 days left, after which new pods stay Pending.
          description: "`hostfit doctor` says whose {{ $labels.certificate }} credential it is, and how to renew it."
      - alert: HostfitKuredUnreadable
        expr: min by (namespace, job) (hostfit_kured_pods_failing) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: hostfit cannot read kured's metrics, so pods may land on nodes that wait for a reboot.
          description: "{{ $value }} kured pod(s) do not answer. hostfit's log names one. Check network policies."
