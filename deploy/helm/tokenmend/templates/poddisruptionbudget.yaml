{{- if .Values.podDisruptionBudget.enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tokenmend._metadata" (list . "server") | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  {{- if semverCompare ">=1.27.0-0" .Capabilities.KubeVersion.Version }}
  {{- /* A pod whose engine loads or crashes serves nobody, so it must not hold up a node's drain. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels:
      {{- include "tokenmend._selector" . | nindent 6 }}
{{- end }}
