{{- $sidecar := .Subcharts.sidecar -}}
{{- $hasEngine := ne (toString .Values.engine.enabled) "false" -}}
{{- if not $hasEngine -}}
{{- /* A pod needs one plain container, and a proxy alone needs no model. */ -}}
{{- $_ := set $sidecar.Values "native" false -}}
{{- if not .Values.modelVolume }}{{ $_ = set $sidecar.Values.model "volumeName" "" }}{{ end -}}
{{- if and (regexMatch "://(127\\.0\\.0\\.1|localhost|\\[::1\\])" $sidecar.Values.upstream) (not .Values.extraContainers) (not .Values.hostNetwork) -}}
{{- fail "with engine.enabled=false, set sidecar.upstream to the router's or the engine's Service" -}}
{{- end -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tokenmend._metadata" (list . "server") | nindent 2 }}
spec:
  {{- if not (kindIs "invalid" .Values.replicaCount) }}
  replicas: {{ int .Values.replicaCount }}
  {{- end }}
  progressDeadlineSeconds: {{ int .Values.progressDeadlineSeconds }}
  strategy:
    {{- eq .Values.strategy.type "Recreate" | ternary (pick .Values.strategy "type") .Values.strategy | toYaml | nindent 4 }}
  selector:
    matchLabels:
      {{- include "tokenmend._selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "tokenmend._selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- /* The file is an annotation, so that a change to it replaces the pods. */}}
      {{- with .Values.engine.config }}
      {{- $_ := set $annotations "tokenmend/engine-config" (toYaml .) }}
      {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      terminationGracePeriodSeconds: {{ include "tokenmend-sidecar.gracePeriod" $sidecar }}
      {{- /* Always named: the API server would keep an old name in the deprecated serviceAccount field. */}}
      serviceAccountName: {{ .Values.serviceAccountName | default "default" | quote }}
      automountServiceAccountToken: {{ not (empty .Values.serviceAccountName) }}
      {{- /* A Service named sglang would inject SGLANG_PORT, which that engine reads as its own setting. */}}
      enableServiceLinks: false
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- $placement := list "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" "schedulerName" }}
      {{- with include "tokenmend._given" (concat (list .Values "imagePullSecrets" "runtimeClassName" "hostNetwork" "hostIPC" "resourceClaims") $placement) }}
      {{- trim . | nindent 6 }}
      {{- end }}
      {{- if .Values.hostNetwork }}
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      initContainers:
        {{- with .Values.initContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if $sidecar.Values.native }}
        - {{ include "tokenmend-sidecar.container" $sidecar | indent 10 | trim }}
        {{- end }}
      containers:
        {{- if $hasEngine }}
        - {{ include "tokenmend._engine" . | indent 10 | trim }}
        {{- end }}
        {{- if not $sidecar.Values.native }}
        - {{ include "tokenmend-sidecar.container" $sidecar | indent 10 | trim }}
        {{- end }}
        {{- with .Values.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
        {{- include "tokenmend-sidecar.volumes" $sidecar | nindent 8 }}
        {{- with $sidecar.Values.model.volumeName }}
        {{- if not $.Values.modelVolume }}
        {{- required "modelVolume is required, as in --set modelVolume.persistentVolumeClaim.claimName=NAME; to mount no model, set sidecar.model.volumeName to \"\"" "" }}
        {{- else }}
        - name: {{ quote . }}
          {{- toYaml $.Values.modelVolume | nindent 10 }}
        {{- end }}
        {{- end }}
        {{- if and $hasEngine .Values.engine.config }}
        - name: engine-config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef:
                  fieldPath: metadata.annotations['tokenmend/engine-config']
        {{- end }}
        {{- with and $hasEngine .Values.engine.sharedMemory }}
        - name: shared-memory
          emptyDir:
            medium: Memory
            sizeLimit: {{ quote . }}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
