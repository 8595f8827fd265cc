# SGLang over HTTP. Its reasoning and tool parsers stay off, which lets tokenmend repair the most.
engine:
  image: lmsysorg/sglang:v1.0.1
  command: [python3, -m, sglang.launch_server]
  args: [--model-path=$(MODEL_DIR), --host=127.0.0.1, --port=$(ENGINE_PORT), --enable-metrics]
  resources:
    limits:
      nvidia.com/gpu: 1

sidecar:
  upstream: http://127.0.0.1:30000
  settings:
    engine: sglang
