"""What each engine is sent, and what is refused before it is."""

import json

import pytest

from proxy.prompts.json_tokenizer import JsonTokenizer
from tests.engines.grpc.asking import ask, both_ways, choices, complete, documents, only, refusal, usage
from tests.engines.grpc.model import CONTEXT, VOCABULARY, encode, write_model
from tests.engines.grpc.servers import Sglang, Trtllm, Vllm
from tests.support import wire

PROMPT = encode("<|im_start|>user\nGo.<|im_end|><|im_start|>assistant\n")
SCHEMA = {"type": "object", "required": ["a"]}
TAG = {"type": "structural_tag", "format": {"type": "const_string", "value": "ok"}}
GUIDES = [
    ({"response_format": {"type": "text"}}, None),
    ({"response_format": {"type": "regex", "pattern": "o+k"}}, ("regex", "o+k")),
    ({"regex": "o+k"}, ("regex", "o+k")),
    ({"structured_outputs": {"choice": ["a.b", "c"]}}, ("regex", r"(a\.b|c)")),
    ({"response_format": {"type": "json_object"}}, ("json_schema", {"type": "object"})),
    (
        {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
        ("json_schema", SCHEMA),
    ),
    ({"structured_outputs": {"json": SCHEMA}}, ("json_schema", SCHEMA)),
    ({"ebnf": 'root ::= "ok"'}, ("grammar", 'root ::= "ok"')),
    ({"response_format": TAG}, ("structural_tag", TAG)),
]
BAD_VALUES = {
    "temperature": [-1, 2.5, "1", True, float("nan")],
    "top_p": [0, 1.5, 1e-60],
    "top_k": [-2, 1.5, 2**40],
    "min_p": [2],
    "repetition_penalty": [0],
    "presence_penalty": [3],
    "max_tokens": [0, -1, 2**32],
    "min_tokens": [-1],
    "n": [129],
    "seed": ["x"],
    "stop": [5, [5], ["x"] * 65],
    "stop_token_ids": [[VOCABULARY], [-1], ["1"]],
    "logit_bias": [{str(VOCABULARY): 1}, {"x": 1}, {"1": 101}, []],
    "top_logprobs": [2, 21],
    "regex": ["\ud800"],
    "response_format": [{"type": "yaml"}, {"type": "json_schema"}, {"type": "regex", "pattern": ""}],
    "stream_options": [5],
}


def values(sampling, *names):
    return [pytest.approx(getattr(sampling, name)) for name in names]


async def test_no_sampling_value_is_left_at_a_zero_that_means_something_else(engine, proxy):
    await ask(proxy)
    (asked,) = engine.asked
    assert (asked.prompt, asked.n) == (PROMPT, 1)
    assert values(asked.sampling, "temperature", "top_p", "repetition_penalty") == [1, 1, 1]
    assert asked.sampling.top_k == (-1 if engine.name == "sglang" else 0)
    assert asked.max_tokens == (CONTEXT - len(PROMPT) if engine.name == "trtllm" else None)
    assert getattr(asked.raw, "logprob_start_len", -1) == -1


async def test_the_caller_wins_over_generation_config(engine, start_proxy, tmp_path):
    proxy = await start_proxy(model_dir=write_model(tmp_path, temperature=0.6, top_p=0.9, top_k=20, min_p=7))
    await ask(proxy, temperature=0, top_p=None, presence_penalty=-1, max_completion_tokens=5, max_tokens=9)
    (asked,) = engine.asked
    names = ("temperature", "top_p", "top_k", "min_p", "presence_penalty")
    assert values(asked.sampling, *names) == [0, 0.9, 20, 0, -1]
    assert asked.max_tokens == 5


async def test_a_bad_value_never_reaches_the_engine(engine, proxy):
    for name, bad in BAD_VALUES.items():
        for value in bad:
            status, error = await refusal(proxy, **{name: value})
            assert status == 400, (name, value)
            assert name in error["param"] or error["param"] == "regex", (name, value)
    assert not engine.asked


async def test_constraints_in_any_spelling(engine, proxy):
    for fields, expected in GUIDES:
        await ask(proxy, **fields)
        guide = engine.asked[-1].guide
        if guide and guide[0] in ("json_schema", "structural_tag"):
            guide = (guide[0], json.loads(guide[1]))
        assert guide == expected


@only(Sglang)
async def test_a_grammar_that_allows_reasoning_binds_at_once(engine, kimi):
    await ask(kimi, regex="ok")
    (asked,) = engine.asked
    assert "</think>" in asked.sampling.structural_tag
    assert not asked.raw.require_reasoning


@only(Sglang)
async def test_sglang_is_told_when_reasoning_comes_before_the_constraint(
    engine, start_proxy, thinking_model_dir
):
    settings = {"model_dir": thinking_model_dir, "disable_rewrite": ("reasoning_first",)}
    kimi = await start_proxy(profile="kimi-k2.5", **settings)
    await ask(kimi, regex="ok")
    await ask(kimi, regex="ok", thinking={"type": "disabled"})
    await ask(kimi, response_format=TAG)
    assert [asked.raw.require_reasoning for asked in engine.asked] == [True, False, False]


async def test_logit_bias_and_seed(engine, proxy):
    await ask(proxy, logit_bias={"65": -100}, seed=2**40 + 7)
    (asked,) = engine.asked
    if engine.name == "trtllm":
        assert list(asked.raw.embedding_bias) == [-100 * (token == 65) for token in range(VOCABULARY)]
        assert asked.sampling.seed == 2**40 + 7
    elif engine.name == "vllm":
        assert (dict(asked.sampling.logit_bias), asked.sampling.seed) == ({65: -100}, 7)
    else:
        assert dict(asked.sampling.logit_bias) == {"65": -100}


async def test_ids_reach_the_engine_and_none_is_a_prefix_of_another(engine, proxy):
    assert documents(await ask(proxy, request_id="job-1"))[0]["id"] == "job-1"
    await ask(proxy, request_id="job-1")
    await ask(proxy, headers={"X-Request-Id": "job-10"})
    await ask(proxy)
    await complete(proxy, prompt=["a"] * 11)
    ids = [asked.raw.request_id for asked in engine.asked]
    assert [ids[0][-5:], ids[2][-6:]] == ["job-1", "job-10"]
    assert sum(one.startswith(other) for one in ids for other in ids) == len(ids) == 15


async def test_a_prompt_beyond_the_context_is_refused(engine, start_proxy):
    engine.context_length = len(PROMPT)
    status, error = await refusal(await start_proxy())
    assert (status, error["code"], engine.asked) == (400, "context_length_exceeded", [])


@only(Trtllm)
async def test_trtllms_stand_in_for_its_length_does_not_cut_replies_short(engine, start_proxy):
    engine.context_length = engine.max_input_len
    await ask(await start_proxy())
    assert engine.asked[0].max_tokens == CONTEXT - len(PROMPT)


@only(Vllm)
@both_ways
async def test_nvext_shows_the_prompts_ids(engine, proxy, stream):
    docs = documents(await ask(proxy, stream, nvext={"annotations": ["query_instance_id:"]}))
    assert [doc["nvext"]["token_ids"] for doc in docs if "nvext" in doc] == [PROMPT]


@both_ways
async def test_completions_in_a_batch(engine, proxy, stream):
    engine.says("x<think>", "y")
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    _, docs = await complete(proxy, prompt=["a", encode("重")], n=2, echo=True, **options)
    texts = ["".join(choice["text"] for choice in choices(docs, index)) for index in range(4)]
    assert texts == ["ax<think>", "ay", "重x<think>", "重y"]
    assert {doc["object"] for doc in docs} == {"text_completion"}
    assert (docs[-1]["usage"]["prompt_tokens"], docs[-1]["usage"]["completion_tokens"]) == (4, 10)
    assert {asked.max_tokens for asked in engine.asked} == {16}


async def test_completion_logprobs(engine, proxy):
    _, (doc,) = await complete(proxy, prompt="a", logprobs=1)
    assert doc["choices"][0]["logprobs"] == {
        "tokens": ["o", "k"],
        "token_logprobs": [-0.5, -0.5],
        "top_logprobs": [{"o": -0.5}, {"k": -0.5}],
        "text_offset": [0, 1],
    }


@only(Sglang)
async def test_a_bad_completion_is_refused(engine, proxy):
    prompts = [None, "", [], [VOCABULARY], [[-1]], ["a", 1], ["a"] * 2000]
    for fields in [*({"prompt": p} for p in prompts), {"suffix": "b"}, {"echo": True, "logprobs": 1}]:
        status, (doc,) = await complete(proxy, **{"prompt": "a", **fields})
        assert (status, doc["error"]["param"]) == (400, next(iter(fields)))
    assert not engine.asked


@only(Trtllm)
async def test_a_request_beyond_the_engines_message_limit_is_a_413(engine, proxy):
    status, (doc,) = await complete(proxy, prompt="a", regex="a" * (2 << 20))
    assert (status, doc["error"]["code"]) == (413, "request_too_large")


@only(Trtllm)
@both_ways
async def test_reasoning_tokens_are_counted_up_to_the_first_closing_tag(engine, kimi, stream):
    engine.says("Hm.</think>Write </think>.", "Well.</think>No.", "Never closed")
    counted = usage(await ask(kimi, stream, n=2))["completion_tokens_details"]
    assert counted == {"reasoning_tokens": len(encode("Hm.</think>Well.</think>"))}
    assert "completion_tokens_details" not in usage(await ask(kimi, stream, n=3))


async def test_a_stopped_loop_has_the_proxys_own_count(engine, start_proxy):
    engine.says("Let me check again." * 900, step=19)
    body = await ask(await start_proxy(recover=("loop",)), stream=True)
    answer = wire.fold(body)
    assert (answer.finish, len(answer.content) < 19 * 900) == ("length", True)
    assert usage(body)["completion_tokens"] == len(encode(answer.content))


async def test_messages_knows_the_prompts_size_at_its_start_and_a_full_context(engine, proxy):
    engine.says("Tide", end=())
    asked = {**wire.ASK, "stream": True, "max_tokens": CONTEXT - 1}
    async with proxy.post("/v1/messages", json=asked) as response:
        start, *_, delta, _ = wire.documents(await response.read())
    assert start["message"]["usage"]["input_tokens"] == len(engine.asked[-1].prompt)
    assert delta["delta"]["stop_reason"] == "model_context_window_exceeded"


async def test_tokens_are_counted_without_the_engine(engine, proxy):
    async with proxy.post("/v1/messages/count_tokens", json=wire.ASK) as response:
        assert await response.json() == {"input_tokens": len(PROMPT)}
    assert not engine.asked


@only(Sglang)
async def test_a_huge_prompt_is_refused_without_tokenizing_it_all(engine, start_proxy, monkeypatch):
    engine.context_length, lengths, tokenize = 1000, [], JsonTokenizer.encode
    monkeypatch.setattr(
        JsonTokenizer, "encode", lambda *given: lengths.append(len(given[1])) or tokenize(*given)
    )
    proxy, text = await start_proxy(), "tide " * 400_000
    _, error = await refusal(proxy, messages=[{"role": "user", "content": text}])
    _, (doc,) = await complete(proxy, prompt=text)
    assert error["code"] == doc["error"]["code"] == "context_length_exceeded"
    assert "2000000 tokens" in doc["error"]["message"]
    assert sum(lengths) < len(text) / 10


@only(Vllm)
@both_ways
async def test_messages_names_the_stop_sequence(engine, proxy, stream):
    engine.says("one. two")
    request = {**wire.ASK, "max_tokens": 9, "stop_sequences": ["!", ". t"], "stream": stream}
    async with proxy.post("/v1/messages", json=request) as response:
        docs = documents(await response.read())
    ending = docs[-2]["delta"] if stream else docs[0]
    assert (ending["stop_reason"], ending["stop_sequence"]) == ("stop_sequence", ". t")


async def test_a_strict_tool_becomes_a_structural_tag(engine, kimi):
    tool = wire.tool("tides", days="integer")
    tool["function"]["strict"] = True
    await ask(kimi, tools=[tool])
    kind, text = engine.asked[0].guide
    assert kind == json.loads(text)["type"] == "structural_tag"
    assert "tides" in text
