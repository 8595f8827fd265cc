{{- $sidecar := .Subcharts.sidecar -}}
{{- if eq (toString .Values.engine.enabled) "false" -}}
{{- /* A pod needs one plain container, and a proxy alone needs no model. */ -}}
{{- $_ := set $sidecar.Values "native" false -}}
{{- if not .Values.modelVolume }}{{ $_ = set $sidecar.Values.model "volumeName" "" }}{{ end -}}
{{- if and (regexMatch "://(127\\.0\\.0\\.1|localhost|\\[::1\\])" $sidecar.Values.upstream) (not .Values.extraContainers) (not .Values.hostNetwork) -}}
{{- fail "with engine.enabled=false, set sidecar.upstream to the router's or the engine's Service" -}}
{{- end -}}
{{- end -}}
{{- $pod := include "tokenmend._pod" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tokenmend._metadata" (list . "server") | nindent 2 }}
spec:
  {{- if not (kindIs "invalid" .Values.replicaCount) }}
  replicas: {{ int .Values.replicaCount }}
  {{- end }}
  {{- with .Values.minReadySeconds }}
  minReadySeconds: {{ int . }}
  {{- end }}
  progressDeadlineSeconds: {{ int .Values.progressDeadlineSeconds }}
  strategy:
    {{- eq .Values.strategy.type "Recreate" | ternary (pick .Values.strategy "type") .Values.strategy | toYaml | nindent 4 }}
  selector:
    matchLabels:
      {{- include "tokenmend._selector" . | nindent 6 }}
  template:
    {{- include "tokenmend-sidecar.pod" (list $sidecar $pod) | nindent 4 }}
---
{{ include "tokenmend-sidecar.configMap" (list $sidecar $pod (include "tokenmend._metadata" (list . "settings") | fromYaml).labels) }}
