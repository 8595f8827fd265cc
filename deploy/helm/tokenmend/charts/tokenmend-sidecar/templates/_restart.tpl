{{/* The settings that a running proxy cannot change. Written by `python -m deploy.generate`. */}}
{{- define "tokenmend-sidecar._needRestart" -}}
upstream listen workers engine model-dir tokenizer chat-template harmony-vocabulary upstream-ca max-event-bytes drain-timeout-secs log-format metrics-listen
{{- end }}
