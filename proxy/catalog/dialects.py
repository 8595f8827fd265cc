"""How each engine spells a request, and what it can be asked about itself. An engine is one value."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from proxy.catalog import request_fields
from proxy.catalog.family import Family
from proxy.catalog.request_fields import Fields, names
from proxy.wire.fields import FieldPath

HARMONY_CALL_TOKEN = 200012  # <|call|>
NEEDS_HARMONY_PARSER = (
    "Without its tool parser, this engine discards every call that gpt-oss makes."
    " Start vLLM with --enable-auto-tool-choice --tool-call-parser openai, or serve it over gRPC."
)
NEEDS_BACKEND = (
    "This engine ignores every constraint, so it cannot be held to a format or made to call a tool."
    " Set `guided_decoding_backend: xgrammar` in TensorRT-LLM's --extra_llm_api_options."
)


class Accepted(NamedTuple):
    """The only top-level fields that a strict engine takes."""

    chat: frozenset[str]
    completion: frozenset[str]
    function: frozenset[str] = frozenset({"name", "description", "parameters"})  # the keys of a tool's


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The defaults describe an OpenAI-compatible server of which nothing else is known."""

    name: str
    owned_by: str | None = None  # how it signs its entries in /v1/models
    health_paths: tuple[str, ...] = ("/health", "/v1/models")  # cheap checks; a 404 means try the next
    model_info_paths: tuple[str, ...] = ()  # the first that answers describes the model
    launch_info_paths: tuple[str, ...] = ()  # the same for launch arguments; slower, so asked second
    metrics_path: str = "/metrics"
    # How /tokenize renders messages: as Chat does, from the template's inputs alone, or not at all.
    tokenizes: Literal["chat", "template"] | None = None

    serves_any_name: bool = False  # its model answers whatever `model` says, and the reply echoes that
    id_field: str | None = None
    aborts_by_prefix: bool = False
    history_reasoning_field: str = "reasoning_content"
    token_spacing_path: FieldPath | None = None
    budget_path: FieldPath | None = None
    budget_needs_parser: bool = False  # without a reasoning parser, the field is an error
    nvext_switches: Mapping[str, str] = field(default_factory=dict)  # a reply field, and what asks for it
    efforts: Mapping[str, str | None] = field(default_factory=dict)  # a refused effort, and the nearest

    reads_separate_reasoning: bool = False
    reads_include_reasoning: bool = False
    tools_need_parser: bool = False  # without a call parser, any tool_choice but "none" is an error
    takes_required: bool = True  # and a named tool
    takes_structural_tag: bool = False
    takes_result_images: bool = False  # in a tool message
    grammar_waits_for_reasoning: bool = False  # with a reasoning parser, a tag applies to the answer alone
    accepted: Accepted | None = None  # None: an unknown field is no error
    acts_on: Fields | None = None  # which of the fields that only some engines have; None if that is unknown
    keeps_stop_field: str | None = None  # its name for "end the text with the stop string"
    streams_stop_starts: bool = False  # it has sent a stop string's first tokens when it finds the last
    # The profiles and prompt formats that it renders with code which cannot continue a message.
    cannot_continue: frozenset[str] = frozenset()
    # For gpt-oss: it reads the channels whatever its flags, and moves any constraint into the final one.
    owns_harmony: bool = False
    needs_grammar_backend: bool = False  # a launch option, which a probe looks for
    # What such probes have proved.
    ignores_constraints: bool = False
    discards_calls: bool = False
    defers_grammar: bool = False  # a reasoning parser holds it back, although the engine sends token ids
    traces_for_id: bool = False  # no field takes a request's id, so the id of a trace stands for it
    # It renders the history without a continued message, and then appends that message's text.
    prefills_after_generation_prompt: bool = False
    # The profiles that it renders with code of its own, and whether they then think unasked.
    thinks: Mapping[str, str] = field(default_factory=dict)
    xgrammar: tuple[int, ...] | None = None  # its oldest possible version; None tries every style
    cuts_failed_streams: bool = False  # so only a reply that is not streamed tells the error
    # Whose fields it reads a constraint from. None: they pass as they were written.
    constraint_spelling: Literal["sglang", "vllm", "trtllm"] | None = None
    template_kwargs: frozenset[str] | None = None  # the only ones that it takes, if it is strict about them
    budget_in_harmony: bool = True  # whether `budget_path` is taken for gpt-oss too
    checks_tool_schemas: bool = False
    renders_prompt: bool = True  # False when the proxy does, and the engine takes token ids
    # What a prefill or decode worker needs to answer one of the proxy's own requests without its peer.
    alone_fields: Mapping[str, object] = field(default_factory=dict)

    def rewrites_harmony(self, family: Family) -> bool:
        return self.owns_harmony and family.prompt == "harmony"


_DEEPSEEK_V4 = ("deepseek-v4", "deepseek-v4.1")

# llama.cpp's /props holds the model's path and template.
GENERIC = Dialect(name="generic", model_info_paths=("/props",))

SGLANG = Dialect(
    name="sglang",
    owned_by="sglang",
    health_paths=("/ready", "/v1/models", "/health"),  # its /health generates a token
    model_info_paths=("/model_info", "/get_model_info"),
    launch_info_paths=("/server_info", "/get_server_info"),
    tokenizes="chat",
    thinks=dict.fromkeys(_DEEPSEEK_V4, "if_on"),
    serves_any_name=True,
    id_field="rid",
    aborts_by_prefix=True,
    constraint_spelling="sglang",
    checks_tool_schemas=True,
    acts_on=request_fields.SGLANG,
    keeps_stop_field="no_stop_trim",
    token_spacing_path=("chat_template_kwargs", "spaces_between_special_tokens"),
    budget_path=("custom_params", "thinking_budget"),
    nvext_switches={"routed_experts": "return_routed_experts", "token_ids": "return_input_ids_in_sglext"},
    reads_separate_reasoning=True,
    prefills_after_generation_prompt=True,
    takes_result_images=True,
    takes_structural_tag=True,
    grammar_waits_for_reasoning=True,
)

# The host is SGLang's marker for "transfer nothing", which its own health check uses. Nothing connects to it.
SGLANG_WITHOUT_TRANSFER: Mapping[str, object] = {"bootstrap_host": "2.2.2.2", "bootstrap_room": 0}

VLLM = Dialect(
    name="vllm",
    owned_by="vllm",
    tokenizes="template",
    thinks=dict.fromkeys(_DEEPSEEK_V4, "unless_off"),
    id_field="request_id",
    history_reasoning_field="reasoning",
    constraint_spelling="vllm",
    token_spacing_path=("spaces_between_special_tokens",),
    budget_path=("thinking_token_budget",),
    budget_needs_parser=True,
    nvext_switches={"token_ids": "return_token_ids"},
    reads_include_reasoning=True,
    tools_need_parser=True,
    acts_on=request_fields.VLLM,
    keeps_stop_field="include_stop_str_in_output",
    cannot_continue=frozenset({"harmony", "kimi-k3", "deepseek-v4"}),
    owns_harmony=True,
    takes_result_images=True,
    takes_structural_tag=True,
    grammar_waits_for_reasoning=True,
)

_TRTLLM_SHARED = names("""
    model frequency_penalty presence_penalty logit_bias logprobs max_tokens n response_format seed stop
    stream stream_options temperature top_p user top_k min_p repetition_penalty stop_token_ids
    include_stop_str_in_output ignore_eos min_tokens skip_special_tokens spaces_between_special_tokens
    conversation_params
""")
_TRTLLM_CHAT = names("""
    messages top_logprobs max_completion_tokens tools tool_choice reasoning_effort chat_template_kwargs
    agent_hierarchy
""")

_TRTLLM_ACCEPTED = Accepted(
    chat=_TRTLLM_SHARED | _TRTLLM_CHAT | request_fields.TRTLLM.chat,
    completion=_TRTLLM_SHARED | {"prompt"} | request_fields.TRTLLM.completion,
)

# 1.3, and any release that does not give its version. Its candidates differ, so some refusals are learnt.
TRTLLM = Dialect(
    name="trtllm",
    owned_by="tensorrt_llm",
    serves_any_name=True,
    metrics_path="/prometheus/metrics",  # its /metrics is JSON, and each read empties it
    constraint_spelling="trtllm",
    budget_in_harmony=False,
    token_spacing_path=("spaces_between_special_tokens",),
    budget_path=("thinking_token_budget",),
    budget_needs_parser=True,
    efforts={"none": None, "off": None, "minimal": "low", "xhigh": "high", "ultra": "high", "max": "high"},
    takes_required=False,
    thinks=dict.fromkeys(_DEEPSEEK_V4, "if_on"),
    xgrammar=(0, 1, 32),
    cuts_failed_streams=True,
    takes_structural_tag=True,
    accepted=_TRTLLM_ACCEPTED,
    acts_on=request_fields.TRTLLM,
    keeps_stop_field="include_stop_str_in_output",
    streams_stop_starts=True,
    cannot_continue=frozenset({"harmony", "kimi-k3", "deepseek-v3.2", *_DEEPSEEK_V4}),
    needs_grammar_backend=True,
    traces_for_id=True,
)


def trtllm_release(release: tuple[int, ...], template: str | None) -> Dialect:
    """The dialect of one release. `template` is the model's chat template, if it is known."""
    usual = _TRTLLM_ACCEPTED
    if release < (1, 3):
        later = names("thinking_token_budget")
        return replace(
            TRTLLM,
            budget_path=None,
            acts_on=Fields(*(each - later for each in request_fields.TRTLLM)),
            xgrammar=(0, 1, 25) if release < (1, 2, 1) else TRTLLM.xgrammar,
            accepted=usual._replace(chat=usual.chat - later, completion=usual.completion - later),
        )
    if release < (1, 4):
        return TRTLLM
    added = names("priority kv_hints")
    return replace(
        TRTLLM,
        efforts={**TRTLLM.efforts, "max": "max"},
        template_kwargs=frozenset(
            {"thinking", "enable_thinking", "continue_final_message", *re.findall(r"\w+", template or "")}
        ),
        accepted=Accepted(usual.chat | added, usual.completion | added, usual.function | {"strict"}),
    )


DIALECTS = {dialect.name: dialect for dialect in (SGLANG, TRTLLM, VLLM, GENERIC)}
