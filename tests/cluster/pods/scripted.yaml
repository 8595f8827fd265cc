# Goes after examples/sglang-http.yaml, whose command then runs engine.py, from the ConfigMap named engine.
# Set engine.image to the sidecar's: it has Python and bash, and saves importing a second image.
engine:
  env:
    - {name: PYTHONPATH, value: /scripted}
    - {name: FAMILY, value: kimi}
  resources:
    limits: {nvidia.com/gpu: 0}
  volumeMounts:
    - {name: scripted, mountPath: /scripted}
volumes:
  - name: scripted
    configMap:
      name: engine
      items: [{key: engine.py, path: sglang/launch_server.py}]
modelVolume:
  persistentVolumeClaim: {claimName: weights}
sidecar:
  image: {repository: localhost/tokenmend}
  apiKey: {secretName: keys}
  settings: {profile: kimi-k2.5, workers: 2}
  resources:
    requests: {cpu: 100m}
  # An emulated processor is slow to start Python, and to answer.
  startupProbe: {periodSeconds: 5, failureThreshold: 200}
  readinessProbe: {timeoutSeconds: 20}
