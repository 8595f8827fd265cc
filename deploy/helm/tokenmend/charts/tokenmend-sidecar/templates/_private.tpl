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
{{- if and (hasPrefix "grpc" .Values.upstream) (get (.Values.settings | default dict) "observe") -}}
{{- fail (printf "%s: settings.observe needs an HTTP engine, since a gRPC engine's replies cannot be relayed as they are" .Chart.Name) -}}
{{- end -}}
{{- end }}

{{/* Not empty if settings go in the ConfigMap. They cannot if `env` names a settings file of its own. */}}
{{- define "tokenmend-sidecar._isLive" -}}
{{- $own := false -}}
{{- range .Values.env }}{{ $own = or $own (eq .name "TOKENMEND_CONFIG") }}{{ end -}}
{{- if and .Values.liveSettings (not $own) }}true{{ end -}}
{{- end }}

{{- define "tokenmend-sidecar._configMapName" -}}
{{- printf "%s-%s-profiles" .Release.Name .Chart.Name | lower | replace "_" "-" -}}
{{- end }}

{{/* The volume source of each folder under /etc/tokenmend. Keys are files: an empty variable would count as no key. */}}
{{- define "tokenmend-sidecar._folders" -}}
{{- range $folder, $secret := dict "api-key" .Values.apiKey "admin-api-key" (.Values.adminApiKey | default dict) "upstream-api-key" .Values.upstreamApiKey }}
{{- if $secret.secretName }}
{{ $folder }}:
  secret:
    secretName: {{ quote $secret.secretName }}
    items: [{key: {{ $secret.key | default "api-key" | quote }}, path: key}]
{{- end }}
{{- end }}
{{- with .Values.tls.secretName }}
tls:
  secret:
    secretName: {{ quote . }}
{{- end }}
{{- if or .Values.profiles (include "tokenmend-sidecar._isLive" .) }}
profiles:
  configMap:
    name: {{ include "tokenmend-sidecar._configMapName" . }}
{{- end }}
{{- end }}

{{/* 
Takes (list SCOPE PLACE), and renders the settings whose place is "env" or "file": those that other values imply, then
`settings` over them. The file has those that a running proxy can change, so that they do not roll the pod.
 */}}
{{- define "tokenmend-sidecar._settings" -}}
{{- $root := first . -}}
{{- $place := last . -}}
{{- $values := $root.Values -}}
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
{{- if get ($values.adminApiKey | default dict) "secretName" -}}
{{- $_ = set $settings "admin-api-key-file" "/etc/tokenmend/admin-api-key/key" -}}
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
{{- $isLive := include "tokenmend-sidecar._isLive" $root -}}
{{- $fixed := include "tokenmend-sidecar._needRestart" $root | splitList " " -}}
{{- $given := list -}}
{{- range $values.env }}{{ $given = append $given .name }}{{ end -}}
{{- range $name, $value := $settings }}
{{- $variable := printf "TOKENMEND_%s" (upper $name | replace "-" "_") }}
{{- /* Only a variable can expand $(NAME), stand for unset when empty, or win over one in `env`. */}}
{{- $needsVariable := or (contains "$(" (toJson $value)) (eq (toJson $value) "\"\"") (has $variable $given) }}
{{- if and $isLive (not (has $name $fixed)) (not $needsVariable) }}
{{- if eq $place "file" }}
{{ $name }} = {{ toJson $value }}
{{- end }}
{{- else if eq $place "env" }}
- name: {{ $variable }}
  {{- if kindIs "slice" $value }}
  value: {{ join "," $value | quote }}
  {{- else }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
