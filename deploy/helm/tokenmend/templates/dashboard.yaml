{{- if .Values.grafanaDashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tokenmend._metadata" (list . "grafana" .Values.grafanaDashboard.labels) | nindent 2 }}
data:
  tokenmend.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
