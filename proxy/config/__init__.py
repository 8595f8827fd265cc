"""Every setting, declared once. Flags, environment variables, the TOML file and the docs derive from it."""

# ruff: noqa: RUF009 - the calls among the defaults make dataclass fields
from dataclasses import MISSING, dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from proxy.catalog.profiles import Profiles, load_profiles
from proxy.config.schema import (
    engine_url,
    host_and_port,
    name_and_model,
    route_path,
    setting,
    settings_of,
    split_address,
)
from proxy.request.options import (
    FIXER_NAMES,
    HIGHEST_WORKER_ID,
    REWRITE_NAMES,
    Fault,
    GuidedCalls,
    HarmonyPreamble,
    HostedTools,
    MessagesReasoning,
    Options,
    ReasoningField,
    UnknownTools,
)
from proxy.wire.operator_input import one_of

_serving = partial(setting, "Serving")
_model = partial(setting, "Engine and model")
_repairs = partial(setting, "Rewrites and repairs")
_grpc = partial(setting, "gRPC engines")
_store = partial(setting, "Store")
_access = partial(setting, "Access")
_limits = partial(setting, "Limits and health")
_logs = partial(setting, "Logs and metrics")
_debug = partial(setting, "Debugging")


@dataclass(frozen=True, kw_only=True, repr=False)
class Config(Options):
    upstream: str = _serving(
        MISSING,
        "The engine's base URL: http://, https://, grpc:// or grpcs://. A trailing /v1 is ignored.",
        metavar="URL",
        check=engine_url,
        needs_restart=True,
    )
    listen: str = _serving(
        "127.0.0.1:8000",
        "Where to serve. In a pod, use 0.0.0.0:8000.",
        metavar="HOST:PORT",
        check=host_and_port,
        needs_restart=True,
    )
    workers: int = _serving(
        1, "Processes that share the port. One uses one core.", at_least=1, at_most=64, needs_restart=True
    )
    forward_route: tuple[str, ...] = _serving(
        (),
        "An engine admin route to relay, such as /flush_cache. The others are refused.",
        metavar="PATH",
        check=route_path,
    )
    worker_id: int | None = _serving(
        None, "The number that nvext's worker_id reports.", at_least=0, at_most=HIGHEST_WORKER_ID
    )

    engine: Literal["auto", "sglang", "trtllm", "vllm", "generic"] = _model(
        "auto", "The dialect that requests are rewritten to. auto asks the engine.", needs_restart=True
    )
    profile: str = _model("auto", "The model's family, such as kimi-k2.5. auto detects it.")
    profile_file: tuple[Path, ...] = _model((), "A TOML file that declares a model family.")
    model_alias: tuple[str, ...] = _model(
        (),
        "Another name for a served model. In NAME, * stands for any text. The first match wins.",
        metavar="NAME=MODEL",
        check=name_and_model,
    )
    engine_parsers: Literal["auto", "on", "off"] = _model(
        "auto", "Whether the engine splits reasoning and tool calls itself. auto asks the engine."
    )
    model_dir: Path | None = _model(
        None,
        "The folder with the model's config.json, and for gRPC its tokenizer. Unset asks the engine.",
        metavar="DIR",
        needs_restart=True,
    )

    disable_fixer: tuple[str, ...] = _repairs(
        (), "A reply fixer to switch off.", check=partial(one_of, choices=FIXER_NAMES)
    )
    disable_rewrite: tuple[str, ...] = _repairs(
        (), "A request rewrite to switch off.", check=partial(one_of, choices=REWRITE_NAMES)
    )
    reasoning_field: ReasoningField = _repairs(
        Options.reasoning_field, "The field in which clients get reasoning."
    )
    unknown_tools: UnknownTools = _repairs(
        "auto", "What becomes of a call to a tool that was not offered. auto follows the profile."
    )
    harmony_preamble: HarmonyPreamble = _repairs(
        Options.harmony_preamble,
        "Whether gpt-oss's commentary is plain content, or in TensorRT-LLM's wrapper.",
    )
    guided_calls: GuidedCalls = _repairs(
        Options.guided_calls,
        "Which tools the engine is held to by a grammar: those marked strict, all or none.",
    )
    recover: tuple[Fault, ...] = _repairs(
        Options.recover,
        "A fault that no repair can mend, for which the engine is asked again. none turns all off.",
    )
    hosted_tools: HostedTools = _repairs(
        Options.hosted_tools,
        "Tools that only a vendor can run are dropped. refuse gives a 400 if no other is left.",
    )
    messages_reasoning: MessagesReasoning = _repairs(
        Options.messages_reasoning,
        "When Messages returns reasoning: if `thinking` asks, or also when that is absent.",
    )

    tokenizer: str | None = _grpc(
        None, "A Hugging Face model id to download the tokenizer from.", metavar="HUB_ID", needs_restart=True
    )
    chat_template: Path | None = _grpc(
        None, "A Jinja file to use in place of the model's own.", needs_restart=True
    )
    harmony_vocabulary: Path | None = _grpc(
        None, "o200k_base.tiktoken, for gpt-oss in a pod with no internet.", needs_restart=True
    )
    image_host: tuple[str, ...] = _grpc((), "A host from which image URLs may be fetched.", metavar="HOST")
    max_image_bytes: int = _grpc(32 << 20, "The largest image file.", at_least=1)
    max_image_pixels: int = _grpc(64_000_000, "The most pixels in one image.", at_least=1)

    store: Literal["on", "off"] = _store(
        "on", "Keep reasoning that clients drop, and Responses' stored state.", needs_restart=True
    )
    store_url: str | None = _store(
        None,
        "A Valkey or Redis server that replicas share, as redis://HOST. Unset uses the proxy's memory.",
        metavar="URL",
        secret=True,
        needs_restart=True,
    )
    store_max_bytes: int = _store(
        64 << 20,
        "The memory that all workers share for it. An entry may take an eighth, also on a server.",
        at_least=1 << 16,
        needs_restart=True,
    )
    store_max_age_secs: float = _store(
        7200.0,
        "The longest that an entry is kept after its last use.",
        at_least=0.1,
        at_most=366 * 86400,
        needs_restart=True,
    )

    api_key: tuple[str, ...] = _access(
        (),
        "A key that clients must send. A flag shows in the process list: prefer the variable or a file.",
        secret=True,
    )
    api_key_file: Path | None = _access(None, "A file with one client key on each line.")
    admin_api_key: tuple[str, ...] = _access(
        (), "A key for the --forward-route routes, which then take no other.", secret=True
    )
    admin_api_key_file: Path | None = _access(None, "A file with one admin key on each line.")
    upstream_api_key: str | None = _access(
        None, "The engine's key, sent in place of the client's.", secret=True
    )
    upstream_api_key_file: Path | None = _access(None, "A file with the engine's key.")
    allow_anonymous: bool = _access(
        False, "Beyond loopback too, serve on the engine's key although clients need none."
    )
    tls_cert: Path | None = _access(None, "Serve HTTPS with this PEM certificate chain.")
    tls_key: Path | None = _access(None, "The certificate's key, if it is in another file.")
    upstream_ca: Path | None = _access(
        None, "Trust these PEM certificates for the engine, not the system's.", needs_restart=True
    )

    max_body_bytes: int = _limits(
        128 << 20, "The largest request body, also after decompression.", at_least=1
    )
    max_buffered_bytes: int = _limits(
        384 << 20, "The sum of the bodies and tool schemas that one worker holds.", at_least=1
    )
    max_reply_bytes: int = _limits(256 << 20, "The largest reply that is not streamed.", at_least=1)
    max_event_bytes: int = _limits(
        Options.max_event_bytes, "The largest event in an engine's stream.", at_least=1, needs_restart=True
    )
    max_concurrent_requests: int = _limits(
        8192, "Requests beyond this, over all workers, get a 429.", at_least=1
    )
    header_timeout_secs: float = _limits(
        30.0, "How long a client may take to send a request's headers.", at_least=0.001
    )
    body_timeout_secs: float = _limits(
        120.0, "How long a client may take to send a request's body.", at_least=0.001
    )
    keep_alive_secs: float = _limits(
        10.0, "The longest silence in a stream before a keep-alive.", at_least=0.01
    )
    engine_idle_timeout_secs: float = _limits(
        600.0, "Ends a stream with no output for this long, after its first. 0 is off.", at_least=0
    )
    drain_timeout_secs: float = _limits(
        300.0, "How long running requests may go on after SIGTERM.", at_least=0, needs_restart=True
    )
    max_held_chars: int = _limits(
        Options.max_held_chars, "The most text in any one buffer. A choice has several.", at_least=1
    )
    health_generate_timeout_secs: float = _limits(
        3.0, "How long /health_generate waits for the engine's token.", at_least=0.001
    )

    log_level: Literal["debug", "info", "warning", "error"] = _logs(
        "info", "The lowest level that is logged."
    )
    log_format: Literal["auto", "json", "console"] = _logs(
        "auto", "auto is console on a terminal, and JSON elsewhere.", needs_restart=True
    )
    enable_message_hash: bool = _logs(
        False, "Log a short hash of each message, to show where two prompts diverge."
    )
    metrics_listen: str | None = _logs(
        None,
        "A second address that serves only /metrics, without TLS.",
        metavar="HOST:PORT",
        check=host_and_port,
        needs_restart=True,
    )

    observe: bool = _debug(
        False, "Change nothing in either direction, and count what would have been repaired."
    )
    debug_port: int | None = _debug(
        None,
        "Serve the inspector, which shows prompts and output, on this port of 127.0.0.1.",
        at_least=0,
        at_most=65535,
    )
    debug_requests: int = _debug(200, "How many recent requests the inspector keeps.", at_least=1)
    capture_file: Path | None = _debug(None, "Append requests and replies to this JSON Lines file.")
    capture_filter: Literal["all", "problems", "repaired"] = _debug(
        "all", "Capture every request; failures, rescues and what is still wrong; or any repair."
    )
    capture_max_bytes: int = _debug(256 << 20, "The most disk space that captures take.", at_least=1)

    # No setting. A copy keeps it, so a later mistake in a profile file cannot reach a running server.
    profiles: Profiles = field(default=load_profiles(()), compare=False)

    def __post_init__(self) -> None:
        """Raises SettingsError for a mistake in a profile file."""
        super().__post_init__()
        if self.profiles.paths != self.profile_file:
            object.__setattr__(self, "profiles", load_profiles(self.profile_file))

    @property
    def listen_address(self) -> tuple[str, int]:
        return split_address(self.listen)

    @property
    def speaks_grpc(self) -> bool:
        return self.upstream.startswith("grpc")

    def effective_settings(self) -> dict[str, object]:
        """Every setting as a JSON value, with secrets hidden: safe to log or show."""
        return {
            name: "<hidden>" if each.secret and getattr(self, name) else _plain(getattr(self, name))
            for name, each in SETTINGS.items()
        }

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.effective_settings().items())
        return f"Config({fields})"


SETTINGS = settings_of(Config)
KEY_VARIABLE = SETTINGS["api_key"].variable  # the tools read their key from it too


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value
