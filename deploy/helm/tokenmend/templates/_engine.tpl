{{- define "tokenmend._engine" -}}
{{- $engine := .Values.engine -}}
{{- $model := .Values.sidecar.model -}}
name: engine
image: {{ required "engine.image is required: start from a values file in the chart's examples/" $engine.image | quote }}
{{- include "tokenmend._given" (list $engine "imagePullPolicy" "command") }}
{{- with concat ($engine.args | default list) ($engine.extraArgs | default list) }}
args:
  {{- range . }}
  - {{ kindIs "string" . | ternary . (toJson .) | quote }}
  {{- end }}
{{- end }}
env:
  - name: ENGINE_PORT
    value: {{ (urlParse .Values.sidecar.upstream).host | regexFind ":[0-9]+$" | trimPrefix ":" | quote }}
  {{- if $model.volumeName }}
  - name: MODEL_DIR
    value: {{ get (.Values.sidecar.settings | default dict) "model-dir" | default $model.mountPath | quote }}
  {{- end }}
  {{- if $engine.config }}
  - name: ENGINE_CONFIG
    value: /etc/engine/config.yaml
  {{- end }}
  {{- with $engine.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- include "tokenmend._given" (list $engine "ports" "envFrom" "resources" "securityContext" "startupProbe" "livenessProbe") }}
lifecycle:
  {{- with $engine.lifecycle }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- include "tokenmend-sidecar.engineLifecycle" .Subcharts.sidecar | nindent 2 }}
  {{- end }}
volumeMounts:
  {{- with $model.volumeName }}
  - name: {{ quote . }}
    mountPath: {{ quote $model.mountPath }}
    {{- with $model.subPath }}
    subPath: {{ quote . }}
    {{- end }}
    readOnly: true
  {{- end }}
  {{- if $engine.config }}
  - name: engine-config
    mountPath: /etc/engine
    readOnly: true
  {{- end }}
  {{- if $engine.sharedMemory }}
  - name: shared-memory
    mountPath: /dev/shm
  {{- end }}
  {{- with $engine.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
