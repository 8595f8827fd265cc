# The proxy alone, in front of a router.
#
#   helm install front deploy/helm/tokenmend --values deploy/examples/no-engine.yaml \
#     --set sidecar.image.repository=registry.example.com/tokenmend
engine:
  enabled: false
replicaCount: 2

sidecar:
  upstream: http://router:8000
  # A router does not say what its workers are, so these cannot be detected.
  settings:
    engine: sglang
    engine-parsers: "off"
    profile: kimi-k2.5
