apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hostfit.metadata" (list . "-config") | nindent 2 }}
data:
  {{- include "hostfit.files" . | nindent 2 }}
