# An engine with no sidecar, for the patch. It never finishes loading.
apiVersion: apps/v1
kind: Deployment
metadata: {name: plain}
spec:
  replicas: 0
  selector: {matchLabels: {app: plain}}
  template:
    metadata: {labels: {app: plain}}
    spec:
      containers:
        - name: engine
          image: IMAGE
          command: [python3, /scripted/engine.py]
          env: [{name: FAMILY, value: kimi}, {name: MODEL_DIR, value: /nowhere}]
          volumeMounts: [{name: scripted, mountPath: /scripted}]
      volumes:
        - {name: scripted, configMap: {name: engine}}
