{{- $name := include "hostfit.name" . }}
# It has no rights. Whoever can mint a token for it is an operator in hostfit's eyes.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hostfit.metadata" (list . "-operator") | nindent 2 }}
automountServiceAccountToken: false
---
# Bind it to the people who may run `hostfit status`, `explain` and `doctor`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "hostfit.metadata" (list . "-operator") | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name | quote }}], verbs: [get]}
  - {apiGroups: [""], resources: [pods, services], verbs: [list]}
  - {apiGroups: [""], resources: [pods/proxy, services, services/proxy], verbs: [get]}
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [{{ $name }}-operator], verbs: [create]}
