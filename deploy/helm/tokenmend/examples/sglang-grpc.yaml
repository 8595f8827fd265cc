# SGLang's gRPC scheduler API, which SGLang 1.0 has dropped.
engine:
  image: lmsysorg/sglang:v0.5.23
  command: [python3, -m, sglang.launch_server]
  args: [--model-path=$(MODEL_DIR), --host=127.0.0.1, --port=$(ENGINE_PORT), --smg-grpc-mode]
  resources:
    limits:
      nvidia.com/gpu: 1

sidecar:
  upstream: grpc://127.0.0.1:30000
  settings:
    engine: sglang
  # The proxy holds the tokenizer.
  resources:
    requests:
      cpu: 1
      memory: 1Gi
    limits:
      memory: 4Gi
