{{- if .Values.prometheusRule.enabled -}}
{{- if not .Values.serviceMonitor.enabled -}}
{{- fail "prometheusRule.enabled needs serviceMonitor.enabled: the alerts select the series that it scrapes" -}}
{{- end -}}
{{- $selector := printf "namespace=%q,job=\"%s-metrics\"" .Release.Namespace (include "tokenmend._name" .) -}}
{{- $group := (.Files.Get "files/alerts.yaml" | replace "job=\"tokenmend\"" $selector | fromYaml).groups | first -}}
{{- $disabled := .Values.prometheusRule.disabledAlerts | default list -}}
{{- $rules := list -}}
{{- range $group.rules -}}
{{- if not (has .alert $disabled) -}}
{{- $rules = append $rules . -}}
{{- end -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tokenmend._metadata" (list . "alerts" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
