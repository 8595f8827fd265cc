# SGLang's prefill workers. Install these, decode.yaml in the same way, and then router.yaml.
#
#   helm install prefill deploy/helm/tokenmend --values deploy/helm/tokenmend/examples/sglang-http.yaml \
#     --values deploy/examples/prefill-decode/prefill.yaml \
#     --set sidecar.image.repository=registry.example.com/tokenmend \
#     --set modelVolume.persistentVolumeClaim.claimName=weights
#
# Give both releases the same sidecar settings: the two workers must get the same prompt.
# Add your cluster's RDMA devices to engine.resources.
engine:
  # The bootstrap port binds to --host, so the engine's own port is open to the cluster too. Close it with a
  # NetworkPolicy.
  extraArgs: [--host=0.0.0.0, --disaggregation-mode=prefill, --disaggregation-bootstrap-port=8998]
  ports:
    - {name: bootstrap, containerPort: 8998}
podLabels:
  serving-role: prefill
podAnnotations:
  sglang.ai/bootstrap-port: "8998"
