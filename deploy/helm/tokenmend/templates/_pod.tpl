{{/* The Deployment's pod template. */}}
{{- define "tokenmend._pod" -}}
{{- $sidecar := .Subcharts.sidecar -}}
{{- $hasEngine := ne (toString .Values.engine.enabled) "false" -}}
metadata:
  labels:
    {{- merge (include "tokenmend._selector" . | fromYaml) (.Values.podLabels | default dict) (.Values.commonLabels | default dict) | toYaml | nindent 4 }}
  {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
  {{- /* The file is an annotation, so that a change to it replaces the pods. */}}
  {{- with .Values.engine.config }}
  {{- $_ := set $annotations "tokenmend/engine-config" (toYaml .) }}
  {{- end }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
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
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- $placement := list "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" "schedulerName" }}
  {{- with include "tokenmend._given" (concat (list .Values "imagePullSecrets" "runtimeClassName" "hostNetwork" "hostIPC" "resourceClaims") $placement) }}
  {{- trim . | nindent 2 }}
  {{- end }}
  {{- if .Values.hostNetwork }}
  dnsPolicy: ClusterFirstWithHostNet
  {{- end }}
  initContainers:
    {{- with .Values.initContainers }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
    {{- if $sidecar.Values.native }}
    - {{ include "tokenmend-sidecar.container" $sidecar | indent 6 | trim }}
    {{- end }}
  containers:
    {{- if $hasEngine }}
    - {{ include "tokenmend._engine" . | indent 6 | trim }}
    {{- end }}
    {{- if not $sidecar.Values.native }}
    - {{ include "tokenmend-sidecar.container" $sidecar | indent 6 | trim }}
    {{- end }}
    {{- with .Values.extraContainers }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  volumes:
    {{- include "tokenmend-sidecar.volumes" $sidecar | nindent 4 }}
    {{- with $sidecar.Values.model.volumeName }}
    {{- if not $.Values.modelVolume }}
    {{- required "modelVolume is required, as in --set modelVolume.persistentVolumeClaim.claimName=NAME; to mount no model, set sidecar.model.volumeName to \"\"" "" }}
    {{- else }}
    - name: {{ quote . }}
      {{- toYaml $.Values.modelVolume | nindent 6 }}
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
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
