#!/usr/bin/env bash
# Run a command beside a real SGLang that serves a small model on the CPU.
#
#   [MODEL=smol|granite] with_sglang.sh http|grpc COMMAND...
#
# "smol" is SmolLM2-135M-Instruct, the default. "granite" is granite-4.0-350m, which calls tools by itself.
# The command gets a fresh HOME, and no environment but PATH, ENGINE_URL, ENGINE_LOG and MODEL_DIR. Both run in
# a loopback-only network namespace, because SGLang opens one port on all interfaces. Needs root, uv and
# iproute2. The first run installs 6 GB under $ENGINES. SGLANG_ARGS adds engine flags.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
export ENGINES=${ENGINES:-$HOME/.cache/tokenmend-engines}
case ${MODEL:=smol} in
  smol) weights=HuggingFaceTB/SmolLM2-135M-Instruct folder=model context=2048 cache=8192 ;;
  granite) weights=ibm-granite/granite-4.0-350m folder=granite-4.0-350m context=4096 cache=32768 ;;
  *) echo "MODEL must be smol or granite, not $MODEL" >&2; exit 2 ;;
esac
export MODEL_DIR=$ENGINES/$folder
case ${1:-} in
  http) version=1.0.1 mode=(--log-requests --log-requests-level 3) ;;
  grpc) version=0.5.23 mode=(--smg-grpc-mode) ;;
  *) sed -n '2,9s/^# \?//p' "$0"; exit 2 ;;
esac
[ "$MODEL" != granite ] || mode+=(--enable-cache-report)
venv=$ENGINES/sglang-$version

if [ -z "${IN_ENGINE_NAMESPACE:-}" ]; then
  for tool in ip unshare; do
    command -v $tool >/dev/null || { echo "$0 needs the $tool command" >&2; exit 1; }
  done
  unshare --net true || { echo "$0 needs root, to make a network namespace" >&2; exit 1; }
  if ! compgen -G "$venv/lib/*/site-packages/sglang" >/dev/null; then
    command -v uv >/dev/null || { echo "$0 needs the uv command" >&2; exit 1; }
    echo "Installing SGLang $version in $venv" >&2
    uv venv -q --allow-existing -p 3.11 "$venv"
    uv pip install -q -p "$venv" -r "$here/sglang-$version.txt"
    uv pip install -q -p "$venv" --no-deps "sglang==$version"
  fi
  [ -f "$MODEL_DIR/model.safetensors" ] || "$venv/bin/python" -c "
from huggingface_hub import snapshot_download
snapshot_download('$weights', local_dir='$MODEL_DIR',
                  allow_patterns=['*.json', '*.jinja', 'model.safetensors', 'merges.txt'])"
  IN_ENGINE_NAMESPACE=1 ENGINE_URL=$1://127.0.0.1:31000 exec unshare --net "$0" "$@"
fi

ip link set lo up
scratch=$(mktemp -d)
log=$scratch/sglang.log
mkdir "$scratch/home"
touch "$log"
if [ "$1" = grpc ] && [ "$MODEL" = smol ]; then  # its template prints no tools, which the proxy then refuses
  cp -rs "$MODEL_DIR" "$scratch/model"
  export MODEL_DIR=$scratch/model
  sed -i 's/"chat_template": "/&{% for tool in tools or [] %}{{ tool.function.name }} {% endfor %}/' \
    "$MODEL_DIR/tokenizer_config.json"
fi
echo "Starting SGLang $version, which takes 1 to 3 minutes. Its log, kept on failure: $log" >&2
env -u PYTHONDONTWRITEBYTECODE HF_HUB_OFFLINE=1 DO_NOT_TRACK=1 SGLANG_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo \
  OMP_NUM_THREADS=1 SMG_SGLANG_SERVICER_WARMUP=off SMG_SGLANG_SERVICER_KV_EVENTS=0 \
  setsid "$venv/bin/python" "$here/sglang_cpu.py" --model-path "$MODEL_DIR" --served-model-name "$MODEL" \
  --device cpu --attention-backend torch_native --dtype float32 --context-length $context --max-total-tokens $cache \
  --max-running-requests 16 --disable-overlap-schedule --sleep-on-idle --constrained-json-disable-any-whitespace \
  --host 127.0.0.1 --port 31000 --nccl-port 31005 "${mode[@]}" ${SGLANG_ARGS:-} >"$log" 2>&1 &
engine=$!
trap 'kill -KILL -- -$engine 2>/dev/null || true' EXIT
ready() {
  if [[ $ENGINE_URL == http* ]]; then grep -q "fired up" "$log"; else (: </dev/tcp/127.0.0.1/31000) 2>/dev/null; fi
}
until ready; do
  if ! kill -0 $engine 2>/dev/null || ((SECONDS > 480)); then tail -20 "$log"; exit 1; fi
  sleep 1
done
env -i HOME="$scratch/home" PATH=/usr/bin:/bin ENGINE_URL="$ENGINE_URL" ENGINE_LOG="$log" MODEL_DIR="$MODEL_DIR" "${@:2}"
rm -rf "$scratch"
