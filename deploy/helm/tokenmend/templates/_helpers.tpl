{{/* A Service's name starts with a letter and has no dot; a release's may differ. */}}
{{- define "tokenmend._name" -}}
{{- $name := .Values.fullnameOverride | default .Release.Name | replace "." "-" -}}
{{- regexMatch "^[a-z]" $name | ternary $name (print "t-" $name) -}}
{{- end }}

{{- define "tokenmend._instance" -}}
app.kubernetes.io/name: {{ .Values.nameOverride | default "tokenmend" | quote }}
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
{{- /* The first to name a label wins, so that none can break a selector. */}}
{{- $labels := include "tokenmend._instance" $root | fromYaml }}
{{- $_ := set $labels "app.kubernetes.io/component" $component }}
{{- $_ = set $labels "app.kubernetes.io/managed-by" $root.Release.Service }}
{{- $release := dict "app.kubernetes.io/version" $root.Chart.AppVersion "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_") }}
{{- range concat (slice . 2) (list $root.Values.commonLabels $release) | compact }}
{{- $labels = merge $labels . }}
{{- end }}
labels:
  {{- toYaml $labels | nindent 2 }}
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
