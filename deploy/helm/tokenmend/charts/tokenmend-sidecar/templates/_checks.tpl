{{/* Mistakes that the schema cannot see. A running proxy would refuse most of them, long after Helm reported success. */}}
{{- define "tokenmend-sidecar._check" -}}
{{- if ne .Chart.Type "library" -}}
{{- fail "tokenmend-sidecar's templates take its own scope: pass .Subcharts.NAME, not the parent chart's dot" -}}
{{- end -}}
{{- $settings := .Values.settings | default dict -}}
{{- $ports := list (int .Values.port) (int .Values.metricsPort) -}}
{{- with get $settings "debug-port" -}}
{{- $ports = append $ports (int .) -}}
{{- end -}}
{{- with include "tokenmend-sidecar._engineAddress" . -}}
{{- $ports = append $ports (base . | int) -}}
{{- end -}}
{{- if ne (len $ports) (len (uniq $ports)) -}}
{{- fail (printf "%s: port, metricsPort, debug-port and the engine's port in upstream must all differ, but are %v" .Chart.Name $ports) -}}
{{- end -}}
{{- if and (hasPrefix "grpc" .Values.upstream) (get $settings "observe") -}}
{{- fail (printf "%s: settings.observe needs an HTTP engine, since a gRPC engine's replies cannot be relayed as they are" .Chart.Name) -}}
{{- end -}}
{{- end }}

{{- define "tokenmend-sidecar._checkContainer" -}}
{{- $cluster := .Capabilities.KubeVersion.Version -}}
{{- if and .Values.native (semverCompare "<1.29.0-0" $cluster) -}}
{{- fail (printf "%s.native needs Kubernetes 1.29 or later, and this is %s: set it to false, or give helm template --kube-version" .Chart.Name $cluster) -}}
{{- end -}}
{{- /* The names of the settings that are given in any way. A settings file of the user's own may hold any other. */ -}}
{{- $given := dict -}}
{{- range $name, $value := .Values.settings -}}
{{- if $value }}{{ $_ := set $given $name true }}{{ end -}}
{{- end -}}
{{- range .Values.env -}}
{{- if hasPrefix "TOKENMEND_" .name }}{{ $_ := set $given (trimPrefix "TOKENMEND_" .name | lower | replace "_" "-") true }}{{ end -}}
{{- end -}}
{{- $hasEngineKey := or .Values.upstreamApiKey.secretName (pick $given "upstream-api-key" "upstream-api-key-file") -}}
{{- if and $hasEngineKey (not .Values.apiKey.secretName) (not (pick $given "api-key" "api-key-file" "allow-anonymous" "config")) -}}
{{- fail (printf "%s: anyone could use the engine's key; set apiKey.secretName, or settings.allow-anonymous=true if that is meant" .Chart.Name) -}}
{{- end -}}
{{- include "tokenmend-sidecar._checkNames" (list . (pick $given "profile-file" "config")) -}}
{{- include "tokenmend-sidecar._checkCaptureFile" . -}}
{{- end }}

{{/* Takes (list SCOPE UNSEEN). UNSEEN is not empty if files that the chart cannot read may declare more profiles. */}}
{{- define "tokenmend-sidecar._checkNames" -}}
{{- $root := first . -}}
{{- $known := include "tokenmend-sidecar._names" $root | fromYaml -}}
{{- $isUnseen := last . -}}
{{- range $file, $text := $root.Values.profiles -}}
{{- /* Before the first table, since a table has keys of the same names. */ -}}
{{- $top := regexSplit "(?m)^[ \\t]*\\[[\\w.-]+\\]" $text 2 | first -}}
{{- $found := dict -}}
{{- range $key := list "name" "extends" -}}
{{- $line := regexFind (printf "(?m)^\\W*%s['\"]?[ \\t]*=[ \\t]*['\"]+[^'\"]*" $key) (regexReplaceAll "(?m)^\\W*#.*" $top "") -}}
{{- $_ := set $found $key (regexFind "[^'\"]*$" $line) -}}
{{- end -}}
{{- if or (not (regexMatch "^[a-z0-9][a-z0-9.-]*$" $found.name)) (has $found.name $known.profile) -}}
{{- fail (printf "%s.profiles: %s needs a name in lower case that no other profile has, such as name = \"acme\"" $root.Chart.Name $file) -}}
{{- end -}}
{{- if and $found.extends (not $isUnseen) -}}
{{- include "tokenmend-sidecar._checkChoice" (list (printf "%s.profiles: %s: extends" $root.Chart.Name $file) $found.extends $known.profile) -}}
{{- end -}}
{{- $_ := set $known "profile" (append $known.profile $found.name) -}}
{{- end -}}
{{- range $setting, $choices := omit $known (empty $isUnseen | ternary "" "profile") -}}
{{- range get ($root.Values.settings | default dict) $setting | default list | join "," | splitList "," -}}
{{- include "tokenmend-sidecar._checkChoice" (list (printf "%s.settings.%s" $root.Chart.Name $setting) (trim .) $choices) -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* Takes (list WHERE WORD CHOICES). As in the proxy, case does not count, and a dash is an underscore. */}}
{{- define "tokenmend-sidecar._checkChoice" -}}
{{- $word := index . 1 -}}
{{- $choices := last . | join ", " -}}
{{- if and $word (not (contains "$(" $word)) (not (has (lower $word | replace "_" "-") (replace "_" "-" $choices | splitList ", "))) -}}
{{- fail (printf "%s: %q is not a choice. Choose from %s" (first .) $word $choices) -}}
{{- end -}}
{{- end }}

{{- define "tokenmend-sidecar._checkCaptureFile" -}}
{{- $path := get (.Values.settings | default dict) "capture-file" -}}
{{- if and $path (get (.Values.securityContext | default dict) "readOnlyRootFilesystem") (not (hasPrefix "$(" $path)) -}}
{{- $isWritable := regexMatch "^(/tmp|/dev|~)/." $path -}}
{{- range .Values.volumeMounts -}}
{{- $isWritable = or $isWritable (and (not .readOnly) (hasPrefix .mountPath $path)) -}}
{{- end -}}
{{- if not $isWritable -}}
{{- fail (printf "%s.settings.capture-file: %q is not under /tmp or a writable one of volumeMounts" .Chart.Name $path) -}}
{{- end -}}
{{- end -}}
{{- end }}
