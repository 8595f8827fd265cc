# vLLM over HTTP. Its reasoning and tool parsers stay off; docs/engines.md names the models that need them.
engine:
  image: vllm/vllm-openai:v0.35.0
  command: [vllm, serve]
  args: [$(MODEL_DIR), --host=127.0.0.1, --port=$(ENGINE_PORT)]
  resources:
    limits:
      nvidia.com/gpu: 1

sidecar:
  upstream: http://127.0.0.1:30000
  settings:
    engine: vllm
    recover: [invalid_call, empty_turn, loop]
