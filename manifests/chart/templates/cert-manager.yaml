{{- if .Values.tls.certManager }}
{{- $name := include "hostfit.name" . }}
{{- /* An authority of its own: whoever gets a certificate from it can be any tenant. */}}
{{- if not .Values.tls.authoritySecret }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "hostfit.metadata" (list . "-self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "hostfit.metadata" (list . "-ca") | nindent 2 }}
spec:
  secretName: {{ $name }}-ca
  isCA: true
  commonName: hostfit:authority
  duration: 87600h
  # With the same key, a renewed authority still vouches for the certificates that tenants hold.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-self-signed}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "hostfit.metadata" (list . "") | nindent 2 }}
spec:
  ca:
    secretName: {{ include "hostfit.authoritySecret" . | quote }}
{{- range $suffix, $subject := include "hostfit.certificates" . | fromYaml }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "hostfit.metadata" (list $ $suffix) | nindent 2 }}
spec:
  secretName: {{ $name }}{{ $suffix }}
  commonName: {{ $subject }}
  {{- if eq $suffix "-tls" }}
  dnsNames: {{ include "hostfit.dnsNames" $ }}
  usages: [digital signature, server auth, client auth]
  {{- else }}
  # It is copied to the control plane's disks by hand.
  duration: 43800h
  usages: [digital signature, client auth]
  {{- end }}
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: {{ $name | quote }}}
{{- end }}
{{- end }}
