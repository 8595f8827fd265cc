image:
  # Required. No image is published: build the repository's Dockerfile, and push it to your registry.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  # sha256:…, used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent

# true: an init container with restartPolicy Always (Kubernetes 1.29 or later). false: a plain container.
native: true

# The engine: http://, https://, grpc:// or grpcs://.
upstream: http://127.0.0.1:30000
# "::" takes IPv6 as well.
host: 0.0.0.0
port: 8000
# Serves /metrics with no key and no TLS.
metricsPort: 9090

# Settings of `tokenmend serve`, named as its flags are: {profile: kimi-k2.5, debug-port: 8001}.
settings: {}
# true: the settings that a running proxy can change go in the ConfigMap, so that changing them does not roll the pod.
# Your chart must then include the tokenmend-sidecar.pod and tokenmend-sidecar.configMap templates.
liveSettings: false

# Model families of your own. Each key is a file name that ends in .toml, and its value is the file's text.
profiles: {}

model:
  # The name of the pod's volume with the model's files. Empty mounts nothing.
  volumeName: ""
  subPath: ""
  # Also the default of the model-dir setting.
  mountPath: /model

# The keys that clients must send, one on each line.
apiKey:
  secretName: ""
  key: api-key
# The keys for the routes in the forward-route setting, which then take no other.
adminApiKey:
  secretName: ""
  key: api-key
# The key that the engine asks for. It needs apiKey too, or the allow-anonymous setting.
upstreamApiKey:
  secretName: ""
  key: api-key
# The URL of a Valkey or Redis server, on which replicas share the store. Without it, each pod has its own in memory.
storeUrl:
  secretName: ""
  key: url
# A kubernetes.io/tls Secret. With it, the port speaks HTTPS.
tls:
  secretName: ""

drain:
  # From the pod's deletion to the start of the drain: the time that Services and routers need to drop the pod.
  delaySeconds: 10
  # How long running streams may go on after that.
  timeoutSeconds: 300
  # What is left for the engine to exit. The pod's grace period is the sum of the three.
  engineExitSeconds: 30

# No CPU limit: throttling would stall every stream at once.
resources:
  requests:
    cpu: 500m
    memory: 256Mi
  limits:
    memory: 2Gi

securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault

# Timings only. Startup and liveness ask the proxy alone; readiness asks the engine through it.
# A proxy that fails one of the first two has 5 s to exit, unless that probe sets terminationGracePeriodSeconds.
startupProbe:
  periodSeconds: 1
  timeoutSeconds: 2
  failureThreshold: 120
# Patient, because a restart cuts every stream.
livenessProbe:
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 3

env: []
volumeMounts: []
