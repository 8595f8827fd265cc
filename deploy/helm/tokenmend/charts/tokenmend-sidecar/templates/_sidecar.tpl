{{/*
The public templates. They take this chart's scope: {{ include "tokenmend-sidecar.container" .Subcharts.NAME }}.
*/}}

{{/* One container. It goes in initContainers when `native` is true, and in containers otherwise. */}}
{{- define "tokenmend-sidecar.container" -}}
{{- include "tokenmend-sidecar._check" . -}}
{{- include "tokenmend-sidecar._checkContainer" . -}}
name: tokenmend
image: {{ include "tokenmend-sidecar.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- if .Values.native }}
restartPolicy: Always
{{- end }}
args: [serve]
env:
  {{- /* First, so that a setting can refer to one as $(NAME). */}}
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- include "tokenmend-sidecar._settings" (list . "env") | trim | nindent 2 }}
  {{- with (.Values.storeUrl).secretName }}
  - name: TOKENMEND_STORE_URL
    valueFrom:
      secretKeyRef: {name: {{ quote . }}, key: {{ $.Values.storeUrl.key | default "url" | quote }}}
  {{- end }}
  {{- if include "tokenmend-sidecar._isLive" . }}
  - name: TOKENMEND_CONFIG
    value: /etc/tokenmend/profiles/_settings.toml
  {{- end }}
  {{- if hasKey (include "tokenmend-sidecar._folders" . | fromYaml) "profiles" }}
  {{- /* /tmp is an emptyDir, which outlasts a restart of the container. */}}
  - name: TOKENMEND_LAST_GOOD
    value: /tmp/last-good.json
  {{- end }}
ports:
  - name: tokenmend
    containerPort: {{ int .Values.port }}
  - name: tokenmend-stats
    containerPort: {{ int .Values.metricsPort }}
{{- range $probe, $path := dict "startupProbe" "/livez" "livenessProbe" "/livez" "readinessProbe" "/readyz" }}
{{- with get $.Values $probe }}
{{ $probe }}:
  httpGet:
    path: {{ $path }}
    port: {{ int $.Values.port }}
    scheme: {{ $.Values.tls.secretName | empty | ternary "HTTP" "HTTPS" }}
  {{- /* Without a grace period of its own, a proxy that hangs would be given the pod's, to drain in. */}}
  {{- $own := eq $probe "readinessProbe" | ternary dict (dict "terminationGracePeriodSeconds" 5) }}
  {{- merge (deepCopy .) $own | toYaml | nindent 2 }}
{{- end }}
{{- end }}
lifecycle:
  preStop:
    exec:
      command:
        - sh
        - -c
        {{- /*
        The kubelet signals a native sidecar only once the engine has gone, too late to drain, but it starts this
        hook at once. So the hook sends the signal, unless a shared process namespace makes another program PID 1.
        */}}
        - sleep {{ int .Values.drain.delaySeconds }}
          {{- if .Values.native }}; if grep -q bin/tokenmend /proc/1/cmdline; then kill 1; fi{{ end }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
volumeMounts:
  - name: tokenmend-tmp
    mountPath: /tmp
  {{- range $folder, $_ := include "tokenmend-sidecar._folders" . | fromYaml }}
  - name: tokenmend-{{ $folder }}
    mountPath: /etc/tokenmend/{{ $folder }}
    readOnly: true
  {{- end }}
  {{- with .Values.model.volumeName }}
  - name: {{ quote . }}
    mountPath: {{ quote $.Values.model.mountPath }}
    {{- with $.Values.model.subPath }}
    subPath: {{ quote . }}
    {{- end }}
    readOnly: true
  {{- end }}
  {{- with .Values.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Items for the pod's volumes. The model's volume is the pod's own. */}}
{{- define "tokenmend-sidecar.volumes" -}}
{{- include "tokenmend-sidecar._check" . -}}
{{- /* No sizeLimit: passing one evicts the whole pod. */ -}}
- name: tokenmend-tmp
  emptyDir: {}
{{- range $folder, $source := include "tokenmend-sidecar._folders" . | fromYaml }}
- name: tokenmend-{{ $folder }}
  {{- toYaml $source | nindent 2 }}
{{- end }}
{{- end }}

{{/*
Takes (list SCOPE POD), where POD is the text of a whole pod template, and returns it with a ConfigMap of its own. So an
upgrade that replaces the pods never changes the settings of the old ones, which may serve another model.
*/}}
{{- define "tokenmend-sidecar.pod" -}}
{{- include "tokenmend-sidecar._check" (first .) -}}
{{- $line := printf "(?m)name: %s$" (include "tokenmend-sidecar._configMapName" (first .) | regexQuoteMeta) -}}
{{- regexReplaceAll $line (last .) (print "name: " (include "tokenmend-sidecar._configMapNameFor" .)) -}}
{{- end }}

{{/*
The ConfigMap that holds `profiles` and the live settings, or nothing. It is one, so that both change at once.
Takes (list SCOPE POD [LABELS]), with the POD that tokenmend-sidecar.pod got, or SCOPE alone if that is not used.
*/}}
{{- define "tokenmend-sidecar.configMap" -}}
{{- $given := kindIs "slice" . | ternary . (list .) -}}
{{- with first $given -}}
{{- include "tokenmend-sidecar._check" . -}}
{{- $name := include "tokenmend-sidecar._configMapName" . -}}
{{- if rest $given }}{{ $name = include "tokenmend-sidecar._configMapNameFor" (slice $given 0 2) }}{{ end -}}
{{- $labels := dict "app.kubernetes.io/instance" .Release.Name "app.kubernetes.io/managed-by" .Release.Service -}}
{{- if eq (len $given) 3 }}{{ $labels = mergeOverwrite $labels (last $given) }}{{ end -}}
{{- $files := deepCopy (.Values.profiles | default dict) -}}
{{- if include "tokenmend-sidecar._isLive" . -}}
{{- $_ := set $files "_settings.toml" (printf "version = 1%s\n" (include "tokenmend-sidecar._settings" (list . "file"))) -}}
{{- end -}}
{{- if $files -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- toYaml $labels | nindent 4 }}
  annotations:
    # Argo CD cannot look earlier ones up. With this it deletes them only once the rollout has ended.
    argocd.argoproj.io/sync-options: PruneLast=true
data:
  {{- toYaml $files | nindent 2 }}
{{- end }}
{{- include "tokenmend-sidecar._earlierConfigMaps" (list . $name) }}
{{- end }}
{{- end }}

{{/*
The engine container's lifecycle. It holds back the engine's SIGTERM until the proxy has drained and closed its port,
so an idle pod gives up its GPUs in seconds. It needs bash in the engine's image.

An engine that still loads has no handler for SIGTERM, and PID 1 ignores such a signal. Python always handles SIGINT.
It is sent only if PID 1 is this container's own: with hostPID it would reboot the node.
*/}}
{{- define "tokenmend-sidecar.engineLifecycle" -}}
{{- include "tokenmend-sidecar._check" . -}}
{{- $limit := add .Values.drain.delaySeconds .Values.drain.timeoutSeconds 2 -}}
preStop:
  exec:
    command:
      - bash
      - -c
      - while ((SECONDS < {{ $limit }})) && (true <>/dev/tcp/127.0.0.1/{{ int .Values.port }}) 2>/dev/null; do sleep 1; done
        {{- with include "tokenmend-sidecar._engineAddress" . }};
        if [[ /proc/1/ns/mnt -ef /proc/self/ns/mnt ]] && ! (true <>/dev/tcp/{{ . }}) 2>/dev/null; then kill -INT 1; fi
        {{- end }}
{{- end }}

{{/* The pod's terminationGracePeriodSeconds. */}}
{{- define "tokenmend-sidecar.gracePeriod" -}}
{{- include "tokenmend-sidecar._check" . -}}
{{- add .Values.drain.delaySeconds .Values.drain.timeoutSeconds .Values.drain.engineExitSeconds -}}
{{- end }}

{{/* The image's full name. */}}
{{- define "tokenmend-sidecar.image" -}}
{{- include "tokenmend-sidecar._check" . -}}
{{- $advice := "no tokenmend image is published, so build the Dockerfile and push it to your registry" -}}
{{- required (printf "%s.image.repository is required: %s" .Chart.Name $advice) .Values.image.repository -}}
{{- with .Values.image.digest }}@{{ . }}{{ else }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ end -}}
{{- end }}
