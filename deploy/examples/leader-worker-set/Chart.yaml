# SGLang on several nodes. It needs the LeaderWorkerSet controller.
#
#   helm dependency build deploy/examples/leader-worker-set
#   helm install kimi deploy/examples/leader-worker-set --set tokenmend.image.repository=YOUR_REGISTRY/tokenmend
apiVersion: v2
name: leader-worker-set
version: 0.2.0
dependencies:
  - name: tokenmend-sidecar
    alias: tokenmend
    version: 0.2.0
    repository: file://../../helm/tokenmend/charts/tokenmend-sidecar
