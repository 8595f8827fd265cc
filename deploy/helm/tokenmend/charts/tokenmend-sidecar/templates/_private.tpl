{{/* Templates whose names start with an underscore may change in any release. */}}

{{/* Mistakes that the schema cannot see. */}}
{{- define "tokenmend-sidecar._check" -}}
{{- if ne .Chart.Type "library" -}}
{{- fail "tokenmend-sidecar's templates take its own scope: pass .Subcharts.NAME, not the parent chart's dot" -}}
{{- end -}}
{{- $ports := list (int .Values.port) (int .Values.metricsPort) -}}
{{- with get (.Values.settings | default dict) "debug-port" -}}
{{- $ports = append $ports (int .) -}}
{{- end -}}
{{- with regexFind "://(127\\.0\\.0\\.1|localhost|\\[::1\\]):[0-9]+" .Values.upstream -}}
{{- $ports = append $ports (regexFind "[0-9]+$" . | int) -}}
{{- end -}}
{{- if ne (len $ports) (len (uniq $ports)) -}}
{{- fail (printf "%s: port, metricsPort, debug-port and the engine's port in upstream must all differ, but are %v" .Chart.Name $ports) -}}
{{- end -}}
{{- end }}

{{- define "tokenmend-sidecar._configMapName" -}}
{{- printf "%s-%s-profiles" .Release.Name .Chart.Name | lower | replace "_" "-" -}}
{{- end }}

{{/* The volume source of each folder under /etc/tokenmend. Keys are files: an empty variable would count as no key. */}}
{{- define "tokenmend-sidecar._folders" -}}
{{- range $folder, $secret := dict "api-key" .Values.apiKey "upstream-api-key" .Values.upstreamApiKey }}
{{- if $secret.secretName }}
{{ $folder }}:
  secret:
    secretName: {{ quote $secret.secretName }}
    items: [{key: {{ quote $secret.key }}, path: key}]
{{- end }}
{{- end }}
{{- with .Values.tls.secretName }}
tls:
  secret:
    secretName: {{ quote . }}
{{- end }}
{{- if .Values.profiles }}
profiles:
  configMap:
    name: {{ include "tokenmend-sidecar._configMapName" . }}
{{- end }}
{{- end }}

{{/* Every setting as an environment variable: those that other values imply, then `settings` over them. */}}
{{- define "tokenmend-sidecar._settings" -}}
{{- $values := .Values -}}
{{- $host := eq $values.host "::" | ternary "[::]" $values.host -}}
{{- $settings := dict "upstream" $values.upstream "drain-timeout-secs" $values.drain.timeoutSeconds -}}
{{- $_ := set $settings "listen" (printf "%s:%d" $host (int $values.port)) -}}
{{- $_ = set $settings "metrics-listen" (printf "%s:%d" $host (int $values.metricsPort)) -}}
{{- if $values.model.volumeName -}}
{{- $_ = set $settings "model-dir" $values.model.mountPath -}}
{{- end -}}
{{- if $values.apiKey.secretName -}}
{{- $_ = set $settings "api-key-file" "/etc/tokenmend/api-key/key" -}}
{{- end -}}
{{- if $values.upstreamApiKey.secretName -}}
{{- $_ = set $settings "upstream-api-key-file" "/etc/tokenmend/upstream-api-key/key" -}}
{{- end -}}
{{- if $values.tls.secretName -}}
{{- $_ = set $settings "tls-cert" "/etc/tokenmend/tls/tls.crt" -}}
{{- $_ = set $settings "tls-key" "/etc/tokenmend/tls/tls.key" -}}
{{- end -}}
{{- range $name, $value := $values.settings -}}
{{- if not (kindIs "invalid" $value) -}}
{{- $_ = set $settings $name $value -}}
{{- end -}}
{{- end -}}
{{- range $file, $text := $values.profiles -}}
{{- $files := get $settings "profile-file" | default list -}}
{{- $_ = set $settings "profile-file" (append $files (print "/etc/tokenmend/profiles/" $file)) -}}
{{- end -}}
{{- range $name, $value := $settings }}
- name: TOKENMEND_{{ $name | upper | replace "-" "_" }}
  {{- if kindIs "slice" $value }}
  value: {{ join "," $value | quote }}
  {{- else }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
{{- end }}
{{- end }}
