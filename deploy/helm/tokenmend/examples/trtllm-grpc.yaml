# TensorRT-LLM's gRPC API. The image must hold the smg-grpc-proto package.
engine:
  image: nvcr.io/nvidia/tensorrt-llm/release:1.3.0rc22
  # No command, so that the image's entrypoint runs first.
  args:
    - trtllm-serve
    - $(MODEL_DIR)
    - --host=127.0.0.1
    - --port=$(ENGINE_PORT)
    - --extra_llm_api_options=$(ENGINE_CONFIG)
    - --grpc
  config:
    # Without this it ignores every constraint, and reports no error.
    guided_decoding_backend: xgrammar
    # Without this it refuses any prompt over max_num_tokens, which is 8,192 by default.
    enable_chunked_prefill: true
  resources:
    limits:
      nvidia.com/gpu: 1

sidecar:
  upstream: grpc://127.0.0.1:30000
  settings:
    engine: trtllm
  # The proxy holds the tokenizer.
  resources:
    requests:
      cpu: 1
      memory: 1Gi
    limits:
      memory: 4Gi
