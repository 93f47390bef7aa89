{{- $name := include "hostfit.name" . }}
{{- $clusterName := include "hostfit.clusterName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hostfit.metadata" (list . "") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  labels:
    {{- include "hostfit.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods, limitranges, resourcequotas], verbs: [list, watch]}
  # kured's lock and flags.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  # To know an operator who runs `hostfit status`.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  {{- if not (has (dig "reboot" "taint" "mode" "off" .Values.settings | toString | lower) (list "off" "false")) }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  {{- end }}
  {{- if .Values.rebalancePolicy }}
  # A gate for nodes that have just booted.
  - {apiGroups: [kubevirt.io], resources: [kubevirts], verbs: [list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "hostfit.metadata" (list . "") | nindent 2 }}
rules:
  # A create cannot be limited by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name | quote }}], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [configmaps, events], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name | quote }}], verbs: [get, list, watch, patch]}
  # The tenants' registrations.
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "hostfit.metadata" (list . "") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- range $role := list $clusterName (.Values.hostTenant.enabled | ternary (print $clusterName ":tenant") "") | compact }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels:
    {{- include "hostfit.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name | quote }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
