"""Every setting, declared once. Flags, environment variables, the TOML file and the docs derive from it."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from proxy.config.schema import (
    About,
    engine_url,
    host_and_port,
    name_and_model,
    route_path,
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

_SERVING = "Serving"
_MODEL = "Engine and model"
_REPAIRS = "Rewrites and repairs"
_TOKEN_API = "gRPC engines"
_STORE = "Store"
_ACCESS = "Access"
_LIMITS = "Limits and health"
_LOGS = "Logs and metrics"
_DEBUG = "Debugging"


@dataclass(frozen=True, kw_only=True, repr=False)
class Config(Options):
    upstream: Annotated[
        str,
        About(
            _SERVING,
            "The engine's base URL: http://, https://, grpc:// or grpcs://. A trailing /v1 is ignored.",
            placeholder="URL",
            check=engine_url,
            needs_restart=True,
        ),
    ]
    listen: Annotated[
        str,
        About(
            _SERVING,
            "Where to serve. In a pod, use 0.0.0.0:8000.",
            placeholder="HOST:PORT",
            check=host_and_port,
            needs_restart=True,
        ),
    ] = "127.0.0.1:8000"
    workers: Annotated[
        int,
        About(
            _SERVING,
            "Processes that share the port. One uses one core.",
            at_least=1,
            at_most=64,
            needs_restart=True,
        ),
    ] = 1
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
        About(_SERVING, "The number that nvext's worker_id reports.", at_least=0, at_most=HIGHEST_WORKER_ID),
    ] = None

    engine: Annotated[
        Literal["auto", "sglang", "trtllm", "vllm", "generic"],
        About(
            _MODEL, "The dialect that requests are rewritten to. auto asks the engine.", needs_restart=True
        ),
    ] = "auto"
    profile: Annotated[
        str,
        About(_MODEL, "The model's family, such as kimi-k2.5. auto detects it.", placeholder="NAME"),
    ] = "auto"
    profile_file: Annotated[
        tuple[Path, ...], About(_MODEL, "A TOML file that declares a model family.", placeholder="FILE")
    ] = ()
    model_alias: Annotated[
        tuple[str, ...],
        About(
            _MODEL,
            "Another name for a served model. In NAME, * stands for any text. The first match wins.",
            placeholder="NAME=MODEL",
            check=name_and_model,
        ),
    ] = ()
    engine_parsers: Annotated[
        Literal["auto", "on", "off"],
        About(_MODEL, "Whether the engine splits reasoning and tool calls itself. auto asks the engine."),
    ] = "auto"
    model_dir: Annotated[
        Path | None,
        About(
            _MODEL,
            "The folder with the model's config.json, and for gRPC its tokenizer. Unset asks the engine.",
            placeholder="DIR",
            needs_restart=True,
        ),
    ] = None

    disable_fixer: Annotated[
        tuple[str, ...],
        About(
            _REPAIRS,
            "A reply fixer to switch off.",
            placeholder="NAME",
            check=partial(one_of, choices=FIXER_NAMES),
        ),
    ] = ()
    disable_rewrite: Annotated[
        tuple[str, ...],
        About(
            _REPAIRS,
            "A request rewrite to switch off.",
            placeholder="NAME",
            check=partial(one_of, choices=REWRITE_NAMES),
        ),
    ] = ()
    reasoning_field: Annotated[
        ReasoningField,
        About(_REPAIRS, "The field in which clients get reasoning."),
    ] = Options.reasoning_field
    unknown_tools: Annotated[
        UnknownTools,
        About(_REPAIRS, "What becomes of a call to a tool that was not offered. auto follows the profile."),
    ] = "auto"
    harmony_preamble: Annotated[
        HarmonyPreamble,
        About(_REPAIRS, "Whether gpt-oss's commentary is plain content, or in TensorRT-LLM's wrapper."),
    ] = Options.harmony_preamble
    guided_calls: Annotated[
        GuidedCalls,
        About(_REPAIRS, "Which tools the engine is held to by a grammar: those marked strict, all or none."),
    ] = Options.guided_calls
    recover: Annotated[
        tuple[Fault, ...],
        About(
            _REPAIRS,
            "A fault that no repair can mend, for which the engine is asked again. none turns all off.",
        ),
    ] = Options.recover
    hosted_tools: Annotated[
        HostedTools,
        About(
            _REPAIRS, "Tools that only a vendor can run are dropped. refuse gives a 400 if no other is left."
        ),
    ] = Options.hosted_tools
    messages_reasoning: Annotated[
        MessagesReasoning,
        About(_REPAIRS, "When Messages returns reasoning: if `thinking` asks, or also when that is absent."),
    ] = Options.messages_reasoning

    tokenizer: Annotated[
        str | None,
        About(
            _TOKEN_API,
            "A Hugging Face model id to download the tokenizer from.",
            placeholder="HUB_ID",
            needs_restart=True,
        ),
    ] = None
    chat_template: Annotated[
        Path | None,
        About(
            _TOKEN_API,
            "A Jinja file to use in place of the model's own.",
            placeholder="FILE",
            needs_restart=True,
        ),
    ] = None
    harmony_vocabulary: Annotated[
        Path | None,
        About(
            _TOKEN_API,
            "o200k_base.tiktoken, for gpt-oss in a pod with no internet.",
            placeholder="FILE",
            needs_restart=True,
        ),
    ] = None
    image_host: Annotated[
        tuple[str, ...],
        About(_TOKEN_API, "A host from which image URLs may be fetched.", placeholder="HOST"),
    ] = ()
    max_image_bytes: Annotated[int, About(_TOKEN_API, "The largest image file.", at_least=1)] = 32 << 20
    max_image_pixels: Annotated[int, About(_TOKEN_API, "The most pixels in one image.", at_least=1)] = (
        64_000_000
    )

    store: Annotated[
        Literal["on", "off"],
        About(_STORE, "Keep reasoning that clients drop, and Responses' stored state.", needs_restart=True),
    ] = "on"
    store_url: Annotated[
        str | None,
        About(
            _STORE,
            "A Valkey or Redis server that replicas share, as redis://HOST. Unset uses the proxy's memory.",
            placeholder="URL",
            secret=True,
            needs_restart=True,
        ),
    ] = None
    store_max_bytes: Annotated[
        int,
        About(
            _STORE,
            "The memory that all workers share for it. An entry may take an eighth, also on a server.",
            at_least=1 << 16,
            needs_restart=True,
        ),
    ] = 64 << 20
    store_max_age_secs: Annotated[
        float,
        About(
            _STORE,
            "The longest that an entry is kept after its last use.",
            at_least=0.1,
            at_most=366 * 86400,
            needs_restart=True,
        ),
    ] = 7200.0

    api_key: Annotated[
        tuple[str, ...],
        About(
            _ACCESS,
            "A key that clients must send. A flag shows in the process list: prefer the variable or a file.",
            placeholder="KEY",
            secret=True,
        ),
    ] = ()
    api_key_file: Annotated[
        Path | None, About(_ACCESS, "A file with one client key on each line.", placeholder="FILE")
    ] = None
    admin_api_key: Annotated[
        tuple[str, ...],
        About(
            _ACCESS,
            "A key for the --forward-route routes, which then take no other.",
            placeholder="KEY",
            secret=True,
        ),
    ] = ()
    admin_api_key_file: Annotated[
        Path | None, About(_ACCESS, "A file with one admin key on each line.", placeholder="FILE")
    ] = None
    upstream_api_key: Annotated[
        str | None,
        About(_ACCESS, "The engine's key, sent in place of the client's.", placeholder="KEY", secret=True),
    ] = None
    upstream_api_key_file: Annotated[
        Path | None, About(_ACCESS, "A file with the engine's key.", placeholder="FILE")
    ] = None
    allow_anonymous: Annotated[
        bool, About(_ACCESS, "Beyond loopback too, serve on the engine's key although clients need none.")
    ] = False
    tls_cert: Annotated[
        Path | None, About(_ACCESS, "Serve HTTPS with this PEM certificate chain.", placeholder="FILE")
    ] = None
    tls_key: Annotated[
        Path | None, About(_ACCESS, "The certificate's key, if it is in another file.", placeholder="FILE")
    ] = None
    upstream_ca: Annotated[
        Path | None,
        About(
            _ACCESS,
            "Trust these PEM certificates for the engine, not the system's.",
            placeholder="FILE",
            needs_restart=True,
        ),
    ] = None

    max_body_bytes: Annotated[
        int, About(_LIMITS, "The largest request body, also after decompression.", at_least=1)
    ] = 128 << 20
    max_buffered_bytes: Annotated[
        int, About(_LIMITS, "The sum of the bodies and tool schemas that one worker holds.", at_least=1)
    ] = 384 << 20
    max_reply_bytes: Annotated[int, About(_LIMITS, "The largest reply that is not streamed.", at_least=1)] = (
        256 << 20
    )
    max_event_bytes: Annotated[
        int, About(_LIMITS, "The largest event in an engine's stream.", at_least=1, needs_restart=True)
    ] = Options.max_event_bytes
    max_concurrent_requests: Annotated[
        int, About(_LIMITS, "Requests beyond this, over all workers, get a 429.", at_least=1)
    ] = 8192
    header_timeout_secs: Annotated[
        float, About(_LIMITS, "How long a client may take to send a request's headers.", at_least=0.001)
    ] = 30.0
    body_timeout_secs: Annotated[
        float, About(_LIMITS, "How long a client may take to send a request's body.", at_least=0.001)
    ] = 120.0
    keep_alive_secs: Annotated[
        float, About(_LIMITS, "The longest silence in a stream before a keep-alive.", at_least=0.01)
    ] = 10.0
    engine_idle_timeout_secs: Annotated[
        float,
        About(_LIMITS, "Ends a stream with no output for this long, after its first. 0 is off.", at_least=0),
    ] = 600.0
    drain_timeout_secs: Annotated[
        float,
        About(_LIMITS, "How long running requests may go on after SIGTERM.", at_least=0, needs_restart=True),
    ] = 300.0
    max_held_chars: Annotated[
        int, About(_LIMITS, "The most text in any one buffer. A choice has several.", at_least=1)
    ] = Options.max_held_chars
    health_generate_timeout_secs: Annotated[
        float, About(_LIMITS, "How long /health_generate waits for the engine's token.", at_least=0.001)
    ] = 3.0

    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], About(_LOGS, "The lowest level that is logged.")
    ] = "info"
    log_format: Annotated[
        Literal["auto", "json", "console"],
        About(_LOGS, "auto is console on a terminal, and JSON elsewhere.", needs_restart=True),
    ] = "auto"
    enable_message_hash: Annotated[
        bool, About(_LOGS, "Log a short hash of each message, to show where two prompts diverge.")
    ] = False
    metrics_listen: Annotated[
        str | None,
        About(
            _LOGS,
            "A second address that serves only /metrics, without TLS.",
            placeholder="HOST:PORT",
            check=host_and_port,
            needs_restart=True,
        ),
    ] = None

    observe: Annotated[
        bool, About(_DEBUG, "Change nothing in either direction, and count what would have been repaired.")
    ] = False
    debug_port: Annotated[
        int | None,
        About(
            _DEBUG,
            "Serve the inspector, which shows prompts and output, on this port of 127.0.0.1.",
            at_least=0,
            at_most=65535,
        ),
    ] = None
    debug_requests: Annotated[
        int, About(_DEBUG, "How many recent requests the inspector keeps.", at_least=1)
    ] = 200
    capture_file: Annotated[
        Path | None,
        About(_DEBUG, "Append requests and replies to this JSON Lines file.", placeholder="FILE"),
    ] = None
    capture_filter: Annotated[
        Literal["all", "problems", "repaired"],
        About(_DEBUG, "Capture every request; failures, rescues and what is still wrong; or any repair."),
    ] = "all"
    capture_max_bytes: Annotated[
        int, About(_DEBUG, "The most disk space that captures take.", at_least=1)
    ] = 256 << 20

    @property
    def listen_address(self) -> tuple[str, int]:
        return split_address(self.listen)

    @property
    def speaks_grpc(self) -> bool:
        return self.upstream.startswith("grpc")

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
