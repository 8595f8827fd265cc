# Sends a Gateway's traffic to the sidecars of the release `kimi`. It needs the Gateway API Inference Extension, a
# Gateway, and an endpoint picker with the Service kimi-epp. The picker reads the engine's series from the sidecar's
# /metrics, which needs no key.
#
#   kubectl apply --filename deploy/examples/inference-pool/pool.yaml
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata: {name: kimi}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenmend
      app.kubernetes.io/instance: kimi
      app.kubernetes.io/component: server
  targetPorts:
    - number: 8000
  endpointPickerRef:
    name: kimi-epp
    port: {number: 9002}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: kimi}
spec:
  parentRefs:
    - name: inference-gateway
  rules:
    - backendRefs:
        - {group: inference.networking.k8s.io, kind: InferencePool, name: kimi}
      # A stream may run for longer than a Gateway's default allows.
      timeouts: {request: 0s}
