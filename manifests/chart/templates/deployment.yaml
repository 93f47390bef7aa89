{{- $name := include "hostfit.name" . }}
{{- $host := .Values.hostTenant }}
{{- if and $host.enabled (eq (empty $host.nodeNames) (empty $host.schedulerName)) }}
{{- fail "with hostTenant.enabled, hostfit's own pods would wait on hostfit: set either hostTenant.nodeNames or hostTenant.schedulerName" }}
{{- end }}
{{- $ipv6 := eq .Values.ipFamily "IPv6" }}
{{- $anywhere := $ipv6 | ternary "[::]" "0.0.0.0" }}
{{- /* One Deployment, or one for each named node: a pod that names its node needs no scheduler. */}}
{{- range $node := and $host.enabled $host.nodeNames | default (list "") }}
{{- $pin := $node | sha256sum | trunc 8 }}
{{- $pinLabel := empty $node | ternary dict (dict "hostfit.io/pin" $pin) }}
{{- with $ }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hostfit.metadata" (list . (empty $node | ternary "" (print "-" $pin))) | nindent 2 }}
spec:
  replicas: {{ empty $node | ternary .Values.replicas 1 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- merge (include "hostfit.selector" . | fromYaml) $pinLabel | toYaml | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "hostfit.labels" . | fromYaml) $pinLabel .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (include "hostfit.files" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name | quote }}
      # The Service's own variables would be named HOSTFIT_…, like those that set flags.
      enableServiceLinks: false
      {{- with $node }}
      nodeName: {{ . | quote }}
      {{- end }}
      {{- with and $host.enabled $host.schedulerName }}
      schedulerName: {{ . | quote }}
      {{- end }}
      {{- with .Values.priorityClassName | default ($host.enabled | ternary "system-cluster-critical" "") }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          # Preferred, so that a host of one node can run both, and a rollout has somewhere to surge.
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range $key, $weight := dict "kubernetes.io/hostname" 100 "topology.kubernetes.io/zone" 50 }}
            - weight: {{ $weight }}
              podAffinityTerm:
                topologyKey: {{ $key }}
                labelSelector:
                  matchLabels:
                    {{- include "hostfit.selector" $ | nindent 20 }}
            {{- end }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: hostfit
          {{- include "hostfit.container" . | nindent 10 }}
          args:
            - serve
            - --name={{ $name }}
            - --namespace={{ .Release.Namespace }}
            - --listen={{ $anywhere }}:8443
            - --ops-listen={{ $anywhere }}:8080
            - --advertise=https://{{ $ipv6 | ternary "[$(POD_IP)]" "$(POD_IP)" }}:8443
            - --tls-cert=/etc/hostfit/tls/tls.crt
            - --tls-key=/etc/hostfit/tls/tls.key
            - --tls-client-ca=/etc/hostfit/tls/ca.crt
            - --tenant-secrets
            - --settings=/etc/hostfit/config/settings.yaml
            - --log-level={{ .Values.logLevel }}
            {{- with .Values.servedNodes }}
            - {{ print "--node-selector=" . | quote }}
            {{- end }}
            {{- if .Values.rebalancePolicy }}
            - --rebalance-policy=/etc/hostfit/config/policy.yaml
            {{- end }}
            {{- if $host.enabled }}
            - --tenant=host=/etc/hostfit/config/host-kubeconfig.yaml
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: https, containerPort: 8443}
            - {name: ops, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: ops}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: ops}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/hostfit/config, readOnly: true}
            - {name: tls, mountPath: /etc/hostfit/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: {{ $name }}-config}
        - name: tls
          secret: {secretName: {{ $name }}-tls}
        # Tenants' keys pass through files here, so it is memory and never the node's disk.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
{{- end }}
{{- end }}
