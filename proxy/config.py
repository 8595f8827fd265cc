"""Every setting, declared once. Flags, environment variables, the TOML file and the docs derive from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Config:
    upstream: str
    listen: str = "127.0.0.1:8000"
    engine: Literal["auto", "sglang", "trtllm", "vllm", "generic"] = "auto"
    profile: str = "auto"
    engine_parsers: Literal["auto", "on", "off"] = "auto"
    model_dir: Path | None = None
    forward_route: tuple[str, ...] = ()
    disable_fixer: tuple[str, ...] = ()
    disable_rewrite: tuple[str, ...] = ()
    reasoning_field: Literal["reasoning_content", "reasoning", "both"] = "reasoning_content"
    unknown_tools: Literal["auto", "keep", "drop"] = "auto"
    enable_message_hash: bool = False
    worker_id: int | None = None
    max_held_chars: int = 4_000_000
    health_generate_timeout_secs: float = 3.0
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "console"] = "auto"

    @property
    def listen_address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)
