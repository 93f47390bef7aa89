{{- if .Values.hostTenant.enabled }}
{{- $features := include "hostfit.tenantFeatures" . | splitList "," }}
# What `hostfit connect` grants inside a vcluster, here on the host.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "hostfit.clusterName" . }}:tenant
  labels:
    {{- include "hostfit.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods/binding, events], verbs: [create]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  {{- if or (has "rebalance" $features) (has "hiddenPreemption" $features) }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  {{- if has "rebalance" $features }}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [watch]}
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, persistentvolumes, replicationcontrollers]
    verbs: [list, watch]
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances, virtualmachines, virtualmachineinstancereplicasets]
    verbs: [list, watch]
  {{- end }}
{{- end }}
