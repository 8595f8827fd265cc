"""What an engine's dialect depends on beyond its name: its release, and its role in disaggregated serving."""

import re
from dataclasses import replace

from proxy.catalog import dialects
from proxy.catalog.dialects import Dialect
from proxy.engines.rendering import Fetch
from proxy.wire.jsonio import JsonObject

_RELEASE = re.compile(r"v?(\d{1,6})\.(\d{1,6})(?:\.(\d{1,6}))?")


async def is_trtllm_router(fetch: Fetch) -> bool:
    """`trtllm-serve disaggregated` may have no /v1/models. No other server has both of these routes."""
    return isinstance(await fetch("/cluster_info", None), dict) and await _release(fetch) is not None


async def refine(dialect: Dialect, fetch: Fetch, info: JsonObject, template: str | None) -> Dialect:
    """`info` is the engine's description of its model, and `template` the model's, if it is known."""
    if dialect is dialects.TRTLLM and (release := await _release(fetch)):
        return dialects.trtllm_release(release, template)
    if dialect is dialects.SGLANG and info.get("disaggregation_mode") in ("prefill", "decode"):
        return replace(dialect, alone_fields=dialects.SGLANG_WITHOUT_TRANSFER)
    return dialect


async def _release(fetch: Fetch) -> tuple[int, ...] | None:
    """A release candidate counts as its release."""
    answer = await fetch("/version", None)
    found = _RELEASE.match(str(answer.get("version"))) if isinstance(answer, dict) else None
    return tuple(int(number) for number in found.groups("0")) if found else None
