"""What holds for every engine, however its tokens are grouped and whether or not the client streams."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.request.stops import StopMatcher
from proxy.request.turn import SPELLED_BRACKET
from tests.engines.grpc.asking import ask, both_ways, choices, documents, usage
from tests.engines.grpc.model import END_OF_TURN, encode
from tests.engines.grpc.servers import CACHED
from tests.fixers.harness import CASES
from tests.support import wire

PIECES = ["a", "b", " ", "\n", "重", "🔥", '"', "\\", "%", "%b", "\0", "<", "<think>", "\u2028"]
# A real engine would have stopped at an end token in the text.
KIMI_CASES = [
    case
    for case in CASES
    if case["profile"] == "kimi-k2.5"
    and "expect" in case
    and set(case["engine"]) <= {"text", "finish_reason"}
    and case["engine"].get("finish_reason", "stop") in ("stop", "length")
    and not any(end in case["engine"]["text"] for end in ("<|im_", "[EOS]"))
]


async def test_text_and_usage_do_not_depend_on_chunking(engine, start_proxy):
    engine.model = "100%b \0"
    proxy, rng = await start_proxy(), random.Random(5)
    for _ in range(8):
        text = "x" + "".join(rng.choices(PIECES, k=12)) + "x"
        for stream, step in [(False, 1), (True, 1), (True, 2), (True, 5), (True, 99)]:
            engine.says(text, step=step)
            body = await ask(proxy, stream, model=engine.model)
            assert wire.fold(body) == wire.Answer(content=text, finish="stop")
            prompt, output = len(engine.asked[-1].prompt), len(encode(text)) + 1
            assert usage(body) == {
                "prompt_tokens": prompt,
                "completion_tokens": output,
                "total_tokens": prompt + output,
                "prompt_tokens_details": {"cached_tokens": CACHED},
            }


async def test_the_repairs_are_those_over_http(engine, kimi):
    assert len(KIMI_CASES) > 10
    for case in KIMI_CASES:
        expect, answers = case["expect"], []
        cut_off = case["engine"].get("finish_reason") == "length"
        for stream, step in [(False, 1), (True, 3)]:
            engine.says(case["engine"]["text"], step=step, end=() if cut_off else (END_OF_TURN,))
            answers.append(wire.fold(await ask(kimi, stream, **case.get("request", {}))))
        whole, streamed = answers
        assert whole == streamed, case["id"]
        assert whole.reasoning == expect.get("reasoning", ""), case["id"]
        assert whole.content == expect.get("content", ""), case["id"]
        assert [name for name, _ in whole.calls] == [call["name"] for call in expect.get("tool_calls", [])]
        assert whole.finish == expect.get("finish_reason", "stop"), case["id"]


async def test_a_stop_string_cuts_the_text_where_it_first_ends(engine, proxy):
    rng = random.Random(7)
    for _ in range(15):
        text = "x" + "".join(rng.choices("ab重", k=12))
        stops = ["".join(rng.choices("ab重", k=rng.randint(2, 4))) for _ in range(2)]
        keep = rng.random() < 0.3
        found = [(text.index(stop) + len(stop), text.index(stop)) for stop in stops if stop in text]
        end, start = min(found, default=(None, None))
        for stream, step in [(False, 4), (True, 1), (True, 7)]:
            engine.says(text, step=step)
            body = await ask(proxy, stream, stop=stops, include_stop_str_in_output=keep)
            assert wire.fold(body) == wire.Answer(content=text[: end if keep else start], finish="stop")
            assert usage(body)["completion_tokens"] == len(encode(text[:end])) + (not found)


@given(st.lists(st.sampled_from(["a", "b", "<", SPELLED_BRACKET])), st.text("ab<", min_size=1, max_size=4))
def test_a_stop_string_matches_across_a_spelled_bracket(pieces, stop):
    matcher, out = StopMatcher([stop], keep=False), ""
    for piece in pieces:
        out += "" if matcher.matched else matcher.push(piece)
    start = "".join(piece[0] for piece in pieces).find(stop)
    assert out + matcher.flush() == "".join(pieces if start < 0 else pieces[:start])


@both_ways
async def test_choices_keep_apart(engine, proxy, stream):
    engine.says("first 重", "2", "third! and on and on")
    body = await ask(proxy, stream, n=3, stop="!")
    assert [wire.fold(body, index).content for index in range(3)] == ["first 重", "2", "third"]
    assert usage(body)["completion_tokens"] == 10 + 2 + 6
    assert usage(body)["prompt_tokens"] == len(engine.asked[0].prompt)
    assert len({doc["id"] for doc in documents(body)}) == 1


@both_ways
async def test_a_cut_character_and_a_half_matched_stop_are_not_lost(engine, proxy, stream):
    engine.says("ab重")
    body = await ask(proxy, stream, max_tokens=3, stop="bc")
    assert wire.fold(body) == wire.Answer(content="ab\ufffd", finish="length")


@both_ways
@pytest.mark.parametrize("count", [0, 2])
async def test_logprobs_cover_the_text_once(engine, proxy, stream, count):
    engine.says("hé", step=2)
    docs = documents(await ask(proxy, stream, logprobs=True, top_logprobs=count))
    entries = [entry for choice in choices(docs) for entry in (choice["logprobs"] or {}).get("content", [])]
    assert [entry["bytes"] for entry in entries] == [[byte] for byte in "hé".encode()]
    assert (entries[0]["token"], entries[0]["logprob"]) == ("h", -0.5)
    tops = [(top["token"], top["logprob"]) for top in entries[0]["top_logprobs"]]
    assert tops == [("h", -0.5), ("?", -9999)][:count]


@both_ways
async def test_a_turn_ends_at_the_token_that_only_generation_config_names(engine, proxy, stream):
    engine.says("Done.<|im_end|>and more")
    assert wire.fold(await ask(proxy, stream)).content == "Done."
    assert END_OF_TURN in engine.asked[0].stop_ids


@both_ways
async def test_ignore_eos_leaves_only_the_callers_stop_tokens(engine, proxy, stream):
    engine.says("a<|im_end|>b[EOS]c.d")
    body = await ask(proxy, stream, ignore_eos=True, stop_token_ids=[ord(".")])
    assert wire.fold(body) == wire.Answer(content="abc", finish="stop")


@both_ways
@pytest.mark.parametrize("tool_choice", ["required", {"type": "function", "function": {"name": "tides"}}])
async def test_a_forced_call_is_constrained(engine, kimi, stream, tool_choice):
    engine.says("Hm.</think>" + wire.kimi_call("tides", '{"days": 2}'))
    body = await ask(kimi, stream, tools=[wire.tool("tides", days="integer")], tool_choice=tool_choice)
    ((name, arguments),) = wire.fold(body).calls
    assert (name, json.loads(arguments)) == ("tides", {"days": 2})
    assert '"days"' in engine.asked[0].guide[1]
