"""Every setting, declared once. Flags, environment variables, the TOML file and the docs derive from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from proxy.settings.addresses import engine_url, host_and_port, route_path
from proxy.settings.schema import About, settings_of

_SERVING = "Serving"
_MODEL = "Engine and model"
_REPAIRS = "Rewrites and repairs"
_LIMITS = "Limits and health"
_LOGS = "Logs"


@dataclass(frozen=True, kw_only=True, repr=False)
class Config:
    upstream: Annotated[
        str,
        About(
            _SERVING, "The engine's base URL. A trailing /v1 is ignored.", placeholder="URL", check=engine_url
        ),
    ]
    listen: Annotated[
        str,
        About(
            _SERVING,
            "Where to serve. In a pod, use 0.0.0.0:8000.",
            placeholder="HOST:PORT",
            check=host_and_port,
        ),
    ] = "127.0.0.1:8000"
    forward_route: Annotated[
        tuple[str, ...],
        About(
            _SERVING,
            "An engine admin route to relay, such as /flush_cache. The others are refused.",
            placeholder="PATH",
            check=route_path,
        ),
    ] = ()
    worker_id: Annotated[
        int | None,
        About(_SERVING, "The number that nvext's worker_id reports.", at_least=0, at_most=2**64 - 1),
    ] = None

    engine: Annotated[
        Literal["auto", "sglang", "trtllm", "vllm", "generic"],
        About(_MODEL, "The dialect that requests are rewritten to. auto asks the engine."),
    ] = "auto"
    profile: Annotated[
        str,
        About(_MODEL, "The model's family, such as kimi-k2.5. auto detects it.", placeholder="NAME"),
    ] = "auto"
    engine_parsers: Annotated[
        Literal["auto", "on", "off"],
        About(_MODEL, "Whether the engine splits reasoning and tool calls itself. auto asks the engine."),
    ] = "auto"
    model_dir: Annotated[
        Path | None,
        About(
            _MODEL,
            "The folder with the model's config.json. If unset, the engine is asked.",
            placeholder="DIR",
        ),
    ] = None

    disable_fixer: Annotated[
        tuple[str, ...], About(_REPAIRS, "A reply fixer to switch off.", placeholder="NAME")
    ] = ()
    disable_rewrite: Annotated[
        tuple[str, ...], About(_REPAIRS, "A request rewrite to switch off.", placeholder="NAME")
    ] = ()
    reasoning_field: Annotated[
        Literal["reasoning_content", "reasoning", "both"],
        About(_REPAIRS, "The field in which clients get reasoning."),
    ] = "reasoning_content"
    unknown_tools: Annotated[
        Literal["auto", "keep", "drop"],
        About(_REPAIRS, "What becomes of a call to a tool that was not offered. auto follows the profile."),
    ] = "auto"

    max_held_chars: Annotated[
        int, About(_LIMITS, "The most text that a fixer may hold back for one choice.", at_least=1)
    ] = 4_000_000
    health_generate_timeout_secs: Annotated[
        float, About(_LIMITS, "How long /health_generate waits for the engine's token.", at_least=0.001)
    ] = 3.0

    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], About(_LOGS, "The lowest level that is logged.")
    ] = "info"
    log_format: Annotated[
        Literal["auto", "json", "console"], About(_LOGS, "auto is console on a terminal, and JSON elsewhere.")
    ] = "auto"
    enable_message_hash: Annotated[
        bool, About(_LOGS, "Log a short hash of each message, to show where two prompts diverge.")
    ] = False

    @property
    def listen_address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)

    def effective_settings(self) -> dict[str, object]:
        """Every setting as a JSON value, with secrets hidden: safe to log or show."""
        shown: dict[str, object] = {}
        for name, setting in settings_of(type(self)).items():
            value = getattr(self, name)
            shown[name] = "<hidden>" if setting.about.secret and value else _plain(value)
        return shown

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.effective_settings().items())
        return f"Config({fields})"


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value
