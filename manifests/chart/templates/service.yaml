apiVersion: v1
kind: Service
metadata:
  {{- include "hostfit.metadata" (list . "") | nindent 2 }}
  # What `hostfit connect` needs to know of this release.
  annotations:
    hostfit.io/authority-secret: {{ include "hostfit.authoritySecret" . | quote }}
    hostfit.io/tenant-features: {{ include "hostfit.tenantFeatures" . | quote }}
    {{- if .Values.renewal.enabled }}
    hostfit.io/renewal-account: {{ include "hostfit.name" . }}-renewal
    {{- end }}
spec:
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ . | quote }}
  {{- end }}
  selector:
    {{- include "hostfit.selector" . | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.service.port }}, targetPort: https}
    - {name: ops, port: 8080, targetPort: ops}
