{{- if .Values.serviceMonitor.enabled -}}
{{- /* A Service of its own: the port has no key, so a load balancer must not get it. */ -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "tokenmend._metadata" (list . "metrics") | nindent 2 }}
spec:
  clusterIP: None
  {{- /* Pods that load or drain are scraped too. */}}
  publishNotReadyAddresses: true
  selector:
    {{- include "tokenmend._selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ int .Values.sidecar.metricsPort }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tokenmend._metadata" (list . "metrics" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tokenmend._instance" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
