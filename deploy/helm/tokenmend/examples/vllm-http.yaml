# vLLM over HTTP. Its reasoning and tool parsers stay off, but Kimi K3 needs its tool parser (docs/engines.md),
# and gpt-oss needs --enable-auto-tool-choice --tool-call-parser openai.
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
