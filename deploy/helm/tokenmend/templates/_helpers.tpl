{{/* A Service's name starts with a letter and has no dot; a release's may differ. */}}
{{- define "tokenmend._name" -}}
{{- $name := .Values.fullnameOverride | default .Release.Name | replace "." "-" -}}
{{- regexMatch "^[a-z]" $name | ternary $name (print "t-" $name) -}}
{{- end }}

{{- define "tokenmend._instance" -}}
app.kubernetes.io/name: tokenmend
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "tokenmend._selector" -}}
{{ include "tokenmend._instance" . }}
app.kubernetes.io/component: server
{{- end }}

{{/* Takes (list $ COMPONENT [LABELS]). Every component but the server adds its name to the object's. */}}
{{- define "tokenmend._metadata" -}}
{{- $root := first . -}}
{{- $component := index . 1 -}}
name: "{{ include "tokenmend._name" $root }}{{ if ne $component "server" }}-{{ $component }}{{ end }}"
namespace: {{ quote $root.Release.Namespace }}
labels:
  {{- include "tokenmend._instance" $root | nindent 2 }}
  app.kubernetes.io/component: {{ $component }}
  app.kubernetes.io/version: {{ quote $root.Chart.AppVersion }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
  {{- range slice . 2 | compact }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "tokenmend._scheme" -}}
{{- .Values.sidecar.tls.secretName | empty | ternary "http" "https" -}}
{{- end }}

{{/* Takes (list VALUES KEY...), and renders the keys that are not empty. */}}
{{- define "tokenmend._given" -}}
{{- $values := first . -}}
{{- range $key := rest . }}
{{- with get $values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end }}
