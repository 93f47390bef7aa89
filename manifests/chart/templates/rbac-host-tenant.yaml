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
{{- end }}
