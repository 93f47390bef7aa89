{{- if .Values.renewal.enabled }}
{{- $name := include "hostfit.name" . }}
{{- /* Under the replicas' name, its pods would be behind their Service and in their disruption budget. */}}
{{- $labels := merge (dict "app.kubernetes.io/name" "hostfit-renewal" "app.kubernetes.io/component" "renewal") (include "hostfit.labels" . | fromYaml) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hostfit.metadata" (list . "-renewal") | nindent 2 }}
---
# `hostfit connect` adds one Secret in each vcluster's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "hostfit.metadata" (list . "-renewal") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "hostfit.metadata" (list . "-renewal") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-renewal}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-renewal, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- /* A CronJob's name has at most 52 characters. */}}
  name: {{ $name | trunc 44 | trimSuffix "-" }}-renewal
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  schedule: {{ .Values.renewal.schedule | quote }}
  # A run that hangs, or whose pod never starts, gives way to the next.
  concurrencyPolicy: Replace
  jobTemplate:
    spec:
      backoffLimit: 1
      template:
        metadata:
          labels:
            {{- merge $labels .Values.podLabels | toYaml | nindent 12 }}
        spec:
          serviceAccountName: {{ $name }}-renewal
          restartPolicy: Never
          enableServiceLinks: false
          {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
          {{- with get $.Values $field }}
          {{ $field }}:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
          securityContext:
            {{- toYaml .Values.podSecurityContext | nindent 12 }}
          containers:
            - name: renew
              {{- include "hostfit.container" . | nindent 14 }}
              args: [renew, --namespace={{ .Release.Namespace }}]
              resources:
                {{- toYaml .Values.renewal.resources | nindent 16 }}
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: tmp
              emptyDir: {medium: Memory, sizeLimit: 16Mi}
{{- end }}
