"""Which of the engine's routes a client may reach, however it spells the path."""

import posixpath
import re
from collections.abc import Collection
from urllib.parse import quote, unquote

_GENERATION = {
    *("/generate", "/encode", "/classify", "/pooling", "/score", "/rerank", "/v2/rerank"),
    *("/tokenize", "/detokenize", "/_internal/tokenize", "/inference/v1/generate"),
}
LAUNCH_INFO = ("/server_info", "/get_server_info")
_READ_ONLY = {
    *("/model_info", "/get_model_info", *LAUNCH_INFO, "/version", "/props"),
    *("/get_load", "/load", "/tokenizer_info", "/prometheus/metrics", "/ping", "/ready"),
    *("/is_sleeping", "/is_paused", "/loads", "/liveness"),
    *("/cluster_info", "/steady_clock_offset", "/perf_metrics"),
}
# Engines keep a few admin routes under /v1 too, such as vLLM's /v1/load_lora_adapter.
_ADMIN_UNDER_V1 = re.compile(
    r"/v1/(?!models/|responses/).*(weight|lora|adapter|cache|abort|pause|resume|continue_generation|sleep|wake"
    r"|profil|memory|internal_state|admin|shutdown|scale)",
    re.IGNORECASE | re.DOTALL,
)
_MOST_DECODINGS = 4


def canonical(raw_path: str) -> str:
    """The one spelling that is both judged and forwarded, so the engine cannot read it another way."""
    path = raw_path
    for _ in range(_MOST_DECODINGS):
        path = unquote(path)
    return posixpath.normpath("/" + path.replace("\\", "/").lstrip("/"))


def encoded(path: str, query: str) -> str:
    return quote(path, safe="/:@", errors="replace") + (f"?{query}" if query else "")


def may_forward(method: str, path: str, named: Collection[str]) -> bool:
    if path in named or path in _GENERATION:
        return True
    if path in _READ_ONLY:
        return method in ("GET", "HEAD")
    return path.startswith("/v1/") and "%" not in path and not _ADMIN_UNDER_V1.match(path)
