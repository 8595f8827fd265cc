apiVersion: v1
kind: Service
metadata:
  {{- include "tokenmend._metadata" (list . "server" .Values.service.labels) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "tokenmend._selector" . | nindent 4 }}
  ports:
    - name: {{ include "tokenmend._scheme" . }}
      port: {{ int .Values.service.port }}
      {{- /* A number: older Kubernetes releases do not find a named port on a native sidecar. */}}
      targetPort: {{ int .Values.sidecar.port }}
      {{- with .Values.service.nodePort }}
      {{- if eq $.Values.service.type "ClusterIP" }}
      {{- fail "service.nodePort needs service.type NodePort or LoadBalancer" }}
      {{- end }}
      nodePort: {{ int . }}
      {{- end }}
