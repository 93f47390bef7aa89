{{- if .Values.networkPolicy.enabled }}
{{- if and .Values.hostTenant.enabled (not (contains "ipBlock" (toJson .Values.networkPolicy.schedulers))) }}
{{- fail "the policy would shut the host's scheduler out: add its nodes' addresses to networkPolicy.schedulers, as an ipBlock" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hostfit.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "hostfit.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: https
      from:
        - podSelector:
            matchLabels:
              {{- include "hostfit.selector" . | nindent 14 }}
        {{- with .Values.networkPolicy.schedulers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    - ports:
        - port: ops
      {{- with .Values.networkPolicy.ops }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
