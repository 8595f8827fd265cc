{{- $sidecar := .Subcharts.sidecar -}}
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
      {{- with .Values.podAnnotations }}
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
      {{- $placement := list "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
      {{- with include "tokenmend._given" (concat (list .Values "imagePullSecrets" "runtimeClassName") $placement) }}
      {{- trim . | nindent 6 }}
      {{- end }}
      initContainers:
        {{- with .Values.initContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if .Values.sidecar.native }}
        - {{ include "tokenmend-sidecar.container" $sidecar | indent 10 | trim }}
        {{- end }}
      containers:
        - {{ include "tokenmend._engine" . | indent 10 | trim }}
        {{- if not .Values.sidecar.native }}
        - {{ include "tokenmend-sidecar.container" $sidecar | indent 10 | trim }}
        {{- end }}
      volumes:
        {{- include "tokenmend-sidecar.volumes" $sidecar | nindent 8 }}
        {{- with .Values.sidecar.model.volumeName }}
        {{- if not $.Values.modelVolume }}
        {{- required "modelVolume is required, as in --set modelVolume.persistentVolumeClaim.claimName=NAME; to mount no model, set sidecar.model.volumeName to \"\"" "" }}
        {{- else }}
        - name: {{ quote . }}
          {{- toYaml $.Values.modelVolume | nindent 10 }}
        {{- end }}
        {{- end }}
        {{- with .Values.engine.sharedMemory }}
        - name: shared-memory
          emptyDir:
            medium: Memory
            sizeLimit: {{ quote . }}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
