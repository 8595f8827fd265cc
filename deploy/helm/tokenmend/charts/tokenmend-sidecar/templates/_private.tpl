{{/* Templates whose names start with an underscore may change in any release. */}}

{{/* HOST/PORT, as bash's /dev/tcp takes it, if the engine is in this pod. */}}
{{- define "tokenmend-sidecar._engineAddress" -}}
{{- $address := regexFind "://(127\\.0\\.0\\.1|localhost|\\[::1\\]):[0-9]+" .Values.upstream -}}
{{- regexReplaceAll "://\\[?([^\\]]+)\\]?:([0-9]+)" $address "$1/$2" -}}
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

{{/* Takes (list SCOPE POD). Parsed first, so that only a change which rolls the pod gives another name. */}}
{{- define "tokenmend-sidecar._configMapNameFor" -}}
{{- include "tokenmend-sidecar._configMapName" (first .) }}-{{ last . | fromYaml | toJson | sha256sum | trunc 10 -}}
{{- end }}

{{/*
Takes (list SCOPE CURRENT_NAME). The release's other ConfigMaps that a pod or a pod template still mounts, as they are
in the cluster. Helm would delete them, and an old pod that is evicted during a long rollout could not be replaced.
helm.sh/resource-policy would keep them too, but for ever, and Helm 3 cannot roll back onto a kept object.
*/}}
{{- define "tokenmend-sidecar._earlierConfigMaps" -}}
{{- $root := first . -}}
{{- $current := last . -}}
{{- $namespace := $root.Release.Namespace -}}
{{- $pattern := printf "^%s(-[0-9a-f]{10})?$" (include "tokenmend-sidecar._configMapName" $root | regexQuoteMeta) -}}
{{- $users := "" -}}
{{- range (lookup "v1" "ConfigMap" $namespace "").items -}}
{{- $name := .metadata.name -}}
{{- $isOurs := dig "annotations" "meta.helm.sh/release-name" "" .metadata | eq $root.Release.Name -}}
{{- if and $isOurs (regexMatch $pattern $name) (ne $name $current) -}}
{{- if not $users -}}
{{- $users = list (lookup "v1" "Pod" $namespace "") (lookup "apps/v1" "ReplicaSet" $namespace "") (lookup "apps/v1" "Deployment" $namespace "") | toJson -}}
{{- end -}}
{{- if contains (printf "\"name\":%q" $name) $users }}
---
{{ pick .metadata "name" "namespace" "labels" | dict "apiVersion" "v1" "kind" "ConfigMap" "data" .data "metadata" | toYaml }}
{{- end -}}
{{- end -}}
{{- end -}}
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
{{- $fixed := include "tokenmend-sidecar._needRestart" $root | fromYamlArray -}}
{{- $given := list -}}
{{- range $values.env }}{{ $given = append $given .name }}{{ end -}}
{{- range $name, $value := $settings }}
{{- $variable := printf "TOKENMEND_%s" (upper $name | replace "-" "_") }}
{{- /* Only a variable can expand $(NAME), stand for unset when empty, or win over one in `env`. */}}
{{- $needsVariable := or (contains "$(" (toJson $value)) (eq (toJson $value) "\"\"") (has $variable $given) }}
{{- /* A reload never takes the last key away, so who may ask is the pod's own. */}}
{{- $isAccess := regexMatch "api-key-file$|^allow-anonymous$" $name }}
{{- if and $isLive (not (or (has $name $fixed) $needsVariable $isAccess)) }}
{{- if eq $place "file" }}
{{ $name }} = {{ toJson $value }}
{{- end }}
{{- else if eq $place "env" }}
- name: {{ $variable }}
  {{- if kindIs "slice" $value }}
  {{- /* An empty variable would count as unset, and a lone comma is an empty list. */}}
  value: {{ join "," $value | default "," | quote }}
  {{- else }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
