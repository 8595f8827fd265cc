#!/usr/bin/env bash
# Runs these tests beside real SGLang and real vLLM, with one start of an engine for each part.
# Arguments go to pytest. ENGINE_MODES names the parts to run.
set -euo pipefail
here=$(dirname "$0")
# The HTTP part leaves the engine's greedy answers here, and the gRPC part must give the same.
answers=$(mktemp)
trap 'rm -f "$answers"' EXIT
sglang=$here/with_sglang.sh vllm=$here/with_vllm.sh
calls="--enable-auto-tool-choice --tool-call-parser"
every="http grpc alias vllm-http vllm-http-parsers vllm-grpc vllm-grpc-parsers vllm-gpt-oss vllm-gpt-oss-parser"
status=0
for mode in ${ENGINE_MODES:-$every}; do
  tests=("$here/test_vllm.py")
  [[ $mode == vllm* ]] || tests=("$here" --ignore-glob '*/test_vllm*')
  case $mode in
    http | grpc) engine=("$sglang" "$mode") ;;
    alias) engine=(MODEL=granite SGLANG_ARGS="--served-model-name assistant" "$sglang" http) ;;
    vllm-http) engine=(VLLM_ARGS=--trust-request-chat-template "$vllm" http) ;;
    vllm-http-parsers) engine=(VLLM_ARGS="--trust-request-chat-template --reasoning-parser qwen3 $calls hermes" "$vllm" http) ;;
    vllm-grpc) engine=("$vllm" grpc) ;;
    vllm-grpc-parsers) engine=(VLLM_ARGS="--reasoning-parser qwen3" "$vllm" grpc) ;;
    vllm-gpt-oss) tests=("$here/test_vllm_gpt_oss.py") engine=(MODEL=gpt-oss "$vllm" http) ;;
    vllm-gpt-oss-parser) tests=("$here/test_vllm_gpt_oss.py") engine=(MODEL=gpt-oss VLLM_ARGS="$calls openai" "$vllm" http) ;;
    *) echo "ENGINE_MODES has the unknown part $mode" >&2; exit 2 ;;
  esac
  env "${engine[@]}" env GREEDY_ANSWERS="$answers" "$(command -v pytest)" -v --timeout 600 "${tests[@]}" "$@" || status=1
done
exit $status
