{{- if not .Values.tls.certManager }}
{{- /* The authority outlives upgrades, since tenants hold certificates from it. The rest is issued anew. */}}
{{- $secret := include "hostfit.authoritySecret" . }}
{{- $authority := "" }}
{{- with (lookup "v1" "Secret" .Release.Namespace $secret).data }}
{{- $authority = buildCustomCert (get . "tls.crt") (get . "tls.key") }}
{{- else }}
{{- if .Values.tls.authoritySecret }}
{{- fail (printf "tls.authoritySecret: cannot read the Secret %s in %s. Create it first; where Helm has no access to the cluster, also set tls.certManager" $secret .Release.Namespace) }}
{{- end }}
{{- $authority = genCAWithKey "hostfit:authority" 3650 (genPrivateKey "ecdsa") }}
{{- end }}
{{- if not .Values.tls.authoritySecret }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "hostfit.metadata" (list . "-ca") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
type: kubernetes.io/tls
data:
  tls.crt: {{ $authority.Cert | b64enc }}
  tls.key: {{ $authority.Key | b64enc }}
{{- end }}
{{- range $suffix, $subject := include "hostfit.certificates" . | fromYaml }}
{{- $names := eq $suffix "-tls" | ternary (include "hostfit.dnsNames" $ | fromJsonArray) list }}
{{- $issued := genSignedCertWithKey $subject nil $names 1825 $authority (genPrivateKey "ecdsa") }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "hostfit.metadata" (list $ $suffix) | nindent 2 }}
type: kubernetes.io/tls
data:
  ca.crt: {{ $authority.Cert | b64enc }}
  tls.crt: {{ $issued.Cert | b64enc }}
  tls.key: {{ $issued.Key | b64enc }}
{{- end }}
{{- end }}
