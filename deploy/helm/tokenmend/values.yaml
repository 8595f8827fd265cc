# Start from a file in examples/, which fills in the engine.

# The values of charts/tokenmend-sidecar. sidecar.image.repository is required.
sidecar:
  liveSettings: true
  model:
    volumeName: model

# The volume source that holds the model, such as {persistentVolumeClaim: {claimName: kimi}}. Both containers mount
# it read-only at sidecar.model.mountPath. To mount nothing, set sidecar.model.volumeName to "".
modelVolume: {}

engine:
  # false runs the proxy alone, in front of the router or engine that sidecar.upstream names.
  enabled: true
  # Required.
  image: ""
  imagePullPolicy: IfNotPresent
  # Both may use $(MODEL_DIR), and $(ENGINE_PORT), the port in sidecar.upstream.
  command: []
  args: []
  # Added after args, so that a second values file need not repeat them.
  extraArgs: []
  # Written as YAML to the file $(ENGINE_CONFIG), for the options that an engine has no flag for.
  config: {}
  env: []
  envFrom: []
  # Ports that other pods use, such as the bootstrap port of a prefill worker.
  ports: []
  resources: {}
  securityContext: {}
  volumeMounts: []
  # The size of /dev/shm, which tensor parallelism needs. Empty keeps the runtime's own.
  sharedMemory: 16Gi
  # Never aim these at the proxy's port: a fault in the proxy would restart the engine.
  startupProbe: {}
  livenessProbe: {}
  # Replaces the hook that waits for the drain, for an image without bash.
  lifecycle: {}

# null leaves the count to an autoscaler.
replicaCount: 1
# Starts a new pod before it stops an old one, so it needs spare GPUs for one pod.
strategy:
  type: RollingUpdate
  rollingUpdate:
    maxSurge: 1
    maxUnavailable: 0
# How long a new pod must have been ready before an old one is stopped.
minReadySeconds: 0
# Long enough to pull an engine's image and load a large model.
progressDeadlineSeconds: 3600

# The name of the Deployment and the Service. The default is the release's.
fullnameOverride: ""
# The app.kubernetes.io/name label, which is tokenmend by default. A Deployment's selector cannot change once installed.
nameOverride: ""
# For every object, and the pods.
commonLabels: {}
imagePullSecrets: []
serviceAccountName: ""
runtimeClassName: ""
priorityClassName: ""
schedulerName: ""
# With hostNetwork, the engine's and the proxy's ports are the node's, so one node runs one pod.
hostNetwork: false
hostIPC: false
# For dynamic resource allocation. Name each in engine.resources.claims too.
resourceClaims: []
podLabels: {}
podAnnotations: {}
podSecurityContext: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
# These run before the sidecar starts, so one can fetch the model.
initContainers: []
extraContainers: []
volumes: []

service:
  type: ClusterIP
  port: 8000
  # null lets Kubernetes choose.
  nodePort: null
  labels: {}
  annotations: {}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# These two need the Prometheus Operator. The alerts select the series that the ServiceMonitor scrapes.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # The names of alerts to leave out.
  disabledAlerts: []

# A ConfigMap for Grafana's dashboard loader.
grafanaDashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
