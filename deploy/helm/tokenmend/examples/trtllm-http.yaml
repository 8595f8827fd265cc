# TensorRT-LLM over HTTP. Its reasoning and tool parsers stay off, which lets tokenmend repair the most.
engine:
  image: nvcr.io/nvidia/tensorrt-llm/release:1.3.0rc22
  # No command, so that the image's entrypoint runs first.
  args:
    - trtllm-serve
    - $(MODEL_DIR)
    - --host=127.0.0.1
    - --port=$(ENGINE_PORT)
    - --extra_llm_api_options=$(ENGINE_CONFIG)
  config:
    # Without this it ignores every constraint, and reports no error.
    guided_decoding_backend: xgrammar
    # Without this it refuses any prompt over max_num_tokens, which is 8,192 by default.
    enable_chunked_prefill: true
    # Without this it has no /prometheus/metrics.
    return_perf_metrics: true
  resources:
    limits:
      nvidia.com/gpu: 1

sidecar:
  upstream: http://127.0.0.1:30000
  settings:
    engine: trtllm
    # This engine does not report its parsers. Make this "on" if you start it with them.
    engine-parsers: "off"
