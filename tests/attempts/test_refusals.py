"""Requests that the engine refuses before any output, and that are changed and sent again."""

import json

import pytest

from proxy.attempts.refusals import Refusal, limit_that_fits, refused_field
from proxy.catalog.dialects import GENERIC
from proxy.catalog.profiles import FAMILIES
from proxy.catalog.target import Target
from proxy.request.changes import ENGINES_CHOICE
from proxy.request.options import Options
from proxy.rewrites import prepare_chat
from proxy.wire import engine_errors
from tests.rewrites.builders import tool
from tests.support import wire

KWARGS = "chat_template_kwargs"
UNKNOWN = "[{{'type': 'extra_forbidden', 'loc': ('body', '{}'), 'input': 1}}]".format


def error(message, status=400):
    return engine_errors.from_doc({"message": message}, status)


def refusing(engine, objection):
    """`objection` gives the message for a body that it refuses."""
    usual = engine.routes["/v1/chat/completions"]

    @engine.on_chat
    async def answer(asked):
        if message := objection(asked.json):
            asked.reply({"error": {"message": message}}, 400)
        else:
            await usual(asked)


@pytest.mark.parametrize("stream", [False, True])
async def test_only_an_unknown_field_of_the_proxys_own_is_remembered(engine, start_proxy, logs, stream):
    unknown = ("skip_special_tokens", "parallel_tool_calls", "strict")
    refusing(engine, lambda body: next((UNKNOWN(key) for key in unknown if key in json.dumps(body)), None))
    proxy = await start_proxy(profile="qwen3", guided_calls="off")
    strict = {"type": "function", "function": tool()["function"] | {"strict": True}}
    for generations in (4, 7):
        response = await proxy.chat(stream=stream, parallel_tool_calls=False, tools=[strict])
        assert (response.status, len(engine.generations)) == (200, generations)
    assert engine.generations[-1].json["tools"] == [tool()]
    assert [line["field"] for line in logs if line["event"] == "field_refused"] == ["skip_special_tokens"]
    assert (await proxy.chat(skip_special_tokens=True)).status == 400  # the caller's own is never left out


@pytest.mark.parametrize(
    "message", ["enable_thinking is not supported here.", f"{KWARGS}.enable_thinking: unknown field"]
)
async def test_one_callers_refusal_never_strips_anothers_field(engine, start_proxy, message):
    refusing(engine, lambda body: "seed" in body and "enable_thinking" in body.get(KWARGS, {}) and message)
    proxy = await start_proxy(profile="kimi-k2.5")
    assert (await proxy.chat(seed=1, thinking=False)).status == 200
    await proxy.chat(chat_template_kwargs={"enable_thinking": False})
    assert engine.generations[-1].json[KWARGS]["enable_thinking"] is False


async def test_a_switch_that_matters_is_never_left_out(engine, start_proxy):
    """Without it the model would not reason, and its answer would be read as reasoning."""
    refusing(engine, lambda body: body.get(KWARGS, {}).get("thinking") and "thinking: invalid message")
    proxy = await start_proxy(profile="deepseek-v3.2")
    assert (await proxy.chat(thinking=True)).status == 400
    assert len(engine.generations) == 1


async def test_a_reply_is_read_by_the_switch_that_was_sent(engine, start_proxy):
    engine.says("<think>Hm.</think>")
    refusing(engine, lambda body: KWARGS in body and "thinking" in body[KWARGS] and UNKNOWN("thinking"))
    response = await (await start_proxy(profile="deepseek-v3.2", recover=())).chat(thinking=False)
    assert wire.fold(response.data).reasoning == "Hm."  # with thinking off, it would be the answer


async def test_a_change_goes_through_the_engines_dialect(engine, start_proxy):
    refusing(engine, lambda body: "max_tokens" in body and f"{CONTEXT}: 9000 output tokens")
    proxy = await start_proxy(engine="trtllm")
    assert (await proxy.chat(max_tokens=9000, parallel_tool_calls=False)).status == 200
    assert [sorted(each.json) for each in engine.generations][1] == ["messages", "model"]


async def test_one_budget_bounds_every_kind_of_retry(engine, start_proxy):
    optional = ["metadata", "store", "service_tier", "prompt_cache_key", "safety_identifier", "cache_control"]
    kinds = {"image_url": "image", "input_audio": "audio", "video_url": "video"}

    def objection(body):
        media = [f"{kind} input is not supported" for key, kind in kinds.items() if key in json.dumps(body)]
        return next(iter(media + [UNKNOWN(key) for key in optional if key in body]), None)

    refusing(engine, objection)
    parts = [{"type": key, key: {"url": "data:,"}} for key in kinds]
    history = [
        {"role": "user", "content": parts},
        {"role": "assistant", "content": "So."},
        *wire.ASK["messages"],
    ]
    response = await (await start_proxy()).chat(messages=history, **dict.fromkeys(optional, "x"))
    attempts = [each for each in engine.generations if len(each.json["messages"]) > 1]
    assert (response.status, len(attempts)) == (400, 9)


@pytest.mark.parametrize(("limit", "sent"), [(128_000, None), (8192, None), (8000, 8000)])
async def test_a_limit_beyond_the_listed_context_is_not_sent(engine, start_proxy, limit, sent):
    engine.routes["/v1/models"]["data"][0]["max_model_len"] = 8192
    assert (await (await start_proxy()).chat(max_tokens=limit)).status == 200
    assert [each.json.get("max_tokens") for each in engine.generations] == [sent]


async def test_a_field_is_not_remembered_if_leaving_it_out_did_not_help(engine, start_proxy):
    refusing(engine, lambda body: "seed" in body and "seed and skip_special_tokens: unknown field")
    proxy = await start_proxy(profile="qwen3")
    assert (await proxy.chat(seed=1)).status == 400
    await proxy.chat()
    assert ["skip_special_tokens" in each.json for each in engine.generations] == [True, False, True]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("chat_template is not supported for Mistral tokenizers.", KWARGS),
        (f"{KWARGS} ['budget_tokens'] are not referenced", f"{KWARGS}.budget_tokens"),
        ("For thinking, thinking_token_budget needs a parser", "thinking_token_budget"),
        ("reasoning_effort=max is not supported", "reasoning_effort"),
        (UNKNOWN("top_k"), None),
        (UNKNOWN("response_format"), None),
    ],
)
def test_what_an_error_refuses(message, expected):
    own = {"top_k": 1, "max_tokens": 5, "reasoning_effort": "max"}
    draft = prepare_chat({**wire.ASK, **own}, Target(GENERIC, FAMILIES["generic"]), Options(), None)
    draft.body[KWARGS] = {"thinking": True, "budget_tokens": 9}
    draft.body |= {"thinking_token_budget": 9, "response_format": {}}
    assert refused_field(Refusal(error(message), 400, draft)) == expected


CONTEXT = "This model's maximum context length is 8192 tokens"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (f"{CONTEXT}. 5000 tokens from the input messages and 9000 tokens for the completion.", 3192),
        (f"{CONTEXT}. You requested 14000 tokens (5000 in the messages, 9000 in the completion).", 3192),
        (f"'max_tokens' is too large: 9000. {CONTEXT} and your request has 5000 input tokens", 3192),
        (
            "The sum of prompt length (5000.0) and max_tokens (9000) should not exceed max_seq_len (8192)",
            3192,
        ),
        (f"{CONTEXT}. You requested 9000 output tokens with at least 1 input tokens", ENGINES_CHOICE),
        ("max_tokens=9000 cannot be greater than max_model_len=max_total_tokens=8192.", ENGINES_CHOICE),
        ("max_completion_tokens is too large: 9000.This model supports at most 8192", ENGINES_CHOICE),
        (f"{CONTEXT}. 8500 tokens from the input messages and 9000 tokens for the completion.", None),
        (f"{CONTEXT}. However, your prompt contains at least 8193 input tokens", None),
        (
            "`default_max_tokens` (-1) must be greater than 0, max_seq_len (8) - `splited_prompt_len` (9)",
            None,
        ),
        ("min_tokens cannot be greater than max_tokens=9000", None),
    ],
)
def test_each_engines_wording_of_a_limit_that_does_not_fit(message, expected):
    assert limit_that_fits(error(message), {"messages": [], "max_tokens": 9000}) == expected


@pytest.mark.parametrize(
    ("path", "fields", "last_limit"),
    [
        ("/v1/chat/completions", {**wire.ASK, "max_completion_tokens": 9000, "stream": True}, None),
        ("/v1/messages", {**wire.ASK, "max_tokens": 9000}, None),
        ("/v1/responses", {"input": "Go.", "max_output_tokens": 9000}, None),
        ("/v1/completions", {"prompt": "Go.", "max_tokens": 9000}, 2048),
    ],
)
async def test_a_limit_is_lowered_on_every_api(engine, proxy, path, fields, last_limit):
    def limit(body):
        return body.get("max_completion_tokens") or body.get("max_tokens")

    refusing(engine, lambda body: (limit(body) or 0) > 3000 and f"{CONTEXT}: {limit(body)} output tokens")
    engine.routes["/v1/completions"] = engine.routes["/v1/chat/completions"]
    async with proxy.post(path, json=fields) as response:
        assert (response.status, limit(engine.generations[-1].json)) == (200, last_limit)


@pytest.mark.parametrize(("name", "status", "tries"), [("trtllm", 400, 2), ("vllm", 502, 1)])
async def test_a_cut_stream_is_asked_for_its_error(engine, start_proxy, name, status, tries):
    @engine.on_chat
    async def answer(asked):
        if asked.json["stream"]:
            asked.begin()
            asked.writer.close()
        else:
            asked.reply(
                {"object": "error", "message": "`default_max_tokens` (-1) must be greater than 0"}, 400
            )

    response = await (await start_proxy(engine=name)).chat(stream=True, stream_options={})
    assert (response.status, len(engine.generations)) == (status, tries)
    assert (b"context_length_exceeded" in response.data) == (name == "trtllm")
