{{- define "engine" -}}
name: engine
image: {{ .Values.engineImage | quote }}
command: [python3, -m, sglang.launch_server]
args:
  - --model-path=/model
  - --host=127.0.0.1
  - --port=30000
  - --enable-metrics
  - --tp-size={{ mul .Values.nodes .Values.gpusPerNode }}
  - --nnodes=$(LWS_GROUP_SIZE)
  - --node-rank=$(LWS_WORKER_INDEX)
  - --dist-init-addr=$(LWS_LEADER_ADDRESS):20000
resources:
  limits: {nvidia.com/gpu: {{ .Values.gpusPerNode }}}
volumeMounts:
  - {name: model, mountPath: /model, readOnly: true}
  - {name: shared-memory, mountPath: /dev/shm}
{{- end }}

{{- define "volumes" -}}
- {name: model, persistentVolumeClaim: {claimName: {{ .Values.claimName | quote }}}}
- {name: shared-memory, emptyDir: {medium: Memory}}
{{- end }}

{{- define "leader" -}}
{{- $tokenmend := .Subcharts.tokenmend -}}
metadata:
  labels: {role: leader}
spec:
  terminationGracePeriodSeconds: {{ include "tokenmend-sidecar.gracePeriod" $tokenmend }}
  enableServiceLinks: false
  initContainers:
    - {{- include "tokenmend-sidecar.container" $tokenmend | nindent 6 }}
  containers:
    - {{- include "engine" . | nindent 6 }}
      lifecycle: {{- include "tokenmend-sidecar.engineLifecycle" $tokenmend | nindent 8 }}
  volumes:
    {{- include "volumes" . | nindent 4 }}
    {{- include "tokenmend-sidecar.volumes" $tokenmend | nindent 4 }}
{{- end }}

{{- $leader := list .Subcharts.tokenmend (include "leader" .) }}
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: {{ .Release.Name | quote }}}
spec:
  replicas: 1
  leaderWorkerTemplate:
    size: {{ .Values.nodes }}
    # A restart of any container, the sidecar included, recreates the whole group.
    restartPolicy: RecreateGroupOnPodRestart
    leaderTemplate: {{- include "tokenmend-sidecar.pod" $leader | nindent 6 }}
    # The other ranks answer only health routes, so they get no sidecar.
    workerTemplate:
      spec:
        enableServiceLinks: false
        containers:
          - {{- include "engine" . | nindent 12 }}
        volumes:
          {{- include "volumes" . | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata: {name: "{{ .Release.Name }}-leader"}
spec:
  selector: {leaderworkerset.sigs.k8s.io/name: {{ .Release.Name | quote }}, role: leader}
  ports:
    - {name: http, port: 8000, targetPort: {{ .Subcharts.tokenmend.Values.port }}}
---
{{ include "tokenmend-sidecar.configMap" $leader }}
