apiVersion: v1
kind: Pod
metadata:
  {{- include "tokenmend._metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- with include "tokenmend._given" (list .Values "imagePullSecrets" "serviceAccountName" "nodeSelector" "tolerations") }}
  {{- trim . | nindent 2 }}
  {{- end }}
  {{- /* Not the pod affinities: one that spreads the servers could leave no node for this pod. */}}
  {{- with pick (.Values.affinity | default dict) "nodeAffinity" }}
  affinity:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  containers:
    - name: test
      image: {{ include "tokenmend-sidecar.image" .Subcharts.sidecar | quote }}
      imagePullPolicy: {{ .Values.sidecar.image.pullPolicy }}
      command:
        - python
        - -c
        - |
          import ssl, sys, urllib.request as web
          # No key is sent, and the certificate need not name the Service.
          opener = web.build_opener(web.ProxyHandler({}), web.HTTPSHandler(context=ssl._create_unverified_context()))
          for path in "/livez", "/readyz", "/health_generate":
              try:
                  print(path, opener.open(sys.argv[1] + path, timeout=60).status)
              except OSError as error:
                  sys.exit(f"{path}: {error}")
      args:
        - {{ include "tokenmend._scheme" . }}://{{ include "tokenmend._name" . }}:{{ int .Values.service.port }}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {cpu: 500m, memory: 64Mi}
      securityContext:
        {{- toYaml .Values.sidecar.securityContext | nindent 8 }}
