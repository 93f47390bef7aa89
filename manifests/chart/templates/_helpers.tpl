{{- define "hostfit.name" -}}
{{- $release := contains "hostfit" .Release.Name | ternary .Release.Name (print .Release.Name "-hostfit") -}}
{{- /* A Service's name starts with a letter. */ -}}
{{- $release = regexMatch "^[a-z]" $release | ternary $release (print "hostfit-" .Release.Name) -}}
{{- .Values.fullnameOverride | default $release | replace "." "-" | trunc 48 | trimAll "-" -}}
{{- end }}

{{/* Cluster-wide objects of releases in two namespaces must not collide. */}}
{{- define "hostfit.clusterName" -}}
{{ include "hostfit.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "hostfit.address" -}}
{{ include "hostfit.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "hostfit.authoritySecret" -}}
{{ .Values.tls.authoritySecret | default (print (include "hostfit.name" .) "-ca") }}
{{- end }}

{{- define "hostfit.selector" -}}
app.kubernetes.io/name: hostfit
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "hostfit.labels" -}}
{{ include "hostfit.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/component: scheduler-extender
app.kubernetes.io/part-of: hostfit
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ print .Chart.Name "-" .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The metadata of a namespaced object. Takes the root, a suffix for the name, and optionally more labels. */}}
{{- define "hostfit.metadata" -}}
{{- $root := first . -}}
name: {{ print (include "hostfit.name" $root) (index . 1) | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "hostfit.labels" $root | fromYaml) (slice . 2 | first | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "hostfit.container" -}}
{{- with .Values.image -}}
image: {{ print .repository (empty .digest | ternary (print ":" (.tag | default $.Chart.AppVersion)) (print "@" .digest)) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* The features that need rights in a tenant, as `hostfit connect` reads them from the Service. */}}
{{- define "hostfit.tenantFeatures" -}}
{{- $hidden := dig "rebalance" "hiddenPreemption" false .Values.settings -}}
{{- list (empty .Values.rebalancePolicy | ternary "" "rebalance") ($hidden | ternary "hiddenPreemption" "") | compact | join "," -}}
{{- end }}

{{/* By address: cluster DNS may be down, with its pods waiting on hostfit. */}}
{{- define "hostfit.apiServer" -}}
{{- if .Values.hostTenant.apiServer -}}
{{ .Values.hostTenant.apiServer }}
{{- else -}}
{{- with (lookup "v1" "Service" "default" "kubernetes").spec -}}
https://{{ contains ":" .clusterIP | ternary (printf "[%s]" .clusterIP) .clusterIP }}:{{ (first .ports).port }}
{{- else -}}
{{- fail "Helm cannot read the Service default/kubernetes: set hostTenant.apiServer to its address, such as https://10.96.0.1:443" -}}
{{- end -}}
{{- end -}}
{{- end }}

{{- define "hostfit.files" -}}
settings.yaml: {{ toYaml .Values.settings | quote }}
{{- with .Values.rebalancePolicy }}
policy.yaml: {{ kindIs "string" . | ternary . (toYaml .) | quote }}
{{- end }}
{{- if .Values.hostTenant.enabled }}
host-kubeconfig.yaml: |
  apiVersion: v1
  kind: Config
  current-context: host
  contexts:
    - {name: host, context: {cluster: host, user: hostfit}}
  clusters:
    - name: host
      cluster:
        server: {{ include "hostfit.apiServer" . | quote }}
        certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
  users:
    - name: hostfit
      user:
        tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
{{- end }}
{{- end }}

{{/* Common names by the suffix of their Secret. */}}
{{- define "hostfit.certificates" -}}
-tls: hostfit:replica
{{- if .Values.hostTenant.enabled }}
-host-scheduler: host
{{- end }}
{{- end }}

{{- define "hostfit.dnsNames" -}}
{{- $name := include "hostfit.name" . -}}
{{- list $name (print $name "." .Release.Namespace) (include "hostfit.address" .) | toJson -}}
{{- end }}
