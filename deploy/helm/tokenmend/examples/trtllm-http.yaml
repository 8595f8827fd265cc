# TensorRT-LLM over HTTP. Its reasoning and tool parsers stay off, which lets tokenmend repair the most.
engine:
  image: nvcr.io/nvidia/tensorrt-llm/release:1.3.0rc22
  # No command, so that the image's entrypoint runs first.
  args: [trtllm-serve, $(MODEL_DIR), --host=127.0.0.1, --port=$(ENGINE_PORT)]
  resources:
    limits:
      nvidia.com/gpu: 1

sidecar:
  upstream: http://127.0.0.1:30000
  settings:
    engine: trtllm
    # This engine does not report its parsers. Make this "on" if you start it with them.
    engine-parsers: "off"
