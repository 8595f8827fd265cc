"""The parts of `make eval` that need neither BFCL nor a model."""

import aiohttp

from evaluation.recording import Recording
from evaluation.replies import Call, Reply, read_stream
from evaluation.scores import ENGINE, Score, table

ASKED = {"model": "m", "messages": [{"role": "user", "content": "Go."}], "stream": True}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]


async def ask(path, engine, *bodies):
    async with aiohttp.ClientSession() as session, Recording(path, engine.url, session).serving() as url:
        responses = [await session.post(f"{url}/v1/chat/completions", json=body) for body in bodies]
        return [read_stream(await response.text()).text for response in responses]


async def test_a_request_is_generated_once_also_after_a_killed_run(engine, tmp_path):
    path, warm = tmp_path / "recording.jsonl", {**ASKED, "temperature": 1}
    engine.says("one")
    assert await ask(path, engine, {**ASKED, "user": "a"}) == ["one"]
    path.write_text(path.read_text() + '{"version": 1, "requ')
    engine.says("two")
    assert await ask(path, engine, {**ASKED, "user": "b"}, warm) == ["one", "two"]
    assert await ask(path, engine, ASKED, warm) == ["one", "two"]
    assert len(engine.generations) == 2


async def test_a_failure_is_asked_again(engine, tmp_path):
    @engine.on_chat
    async def fail(asked):
        asked.reply({"error": {"message": "out of memory"}}, 500)

    assert await ask(tmp_path / "recording.jsonl", engine, ASKED, ASKED) == ["", ""]
    assert len(engine.generations) == 2


def test_only_a_call_that_the_limit_cut_is_left_unjudged():
    calls = [Call("f", '{"n": 1}'), Call("g", '{"n": 1}'), Call("f", '{"n": "1"}'), Call("f", '{"n": ')]
    for finish, count in (("length", 3), ("tool_calls", 4)):
        judged = [call.is_valid(TOOLS) for call in Reply("", calls, finish).finished_calls]
        assert judged == [True, False, False, False][:count]


def test_gains_and_losses_are_paired_by_question():
    def scores(arm, right, tokens):
        return [Score(q, 0, arm, Reply(), q in right, [q != "d"], 1 + (tokens > 10), tokens) for q in "abcd"]

    rows = table(scores("recover", "bcd", 15) + scores(ENGINE, "ab", 10)[::-1]).splitlines()
    assert rows[-1] == "| 0 | `--recover` | 3 of 4 | 2 | 1 | 3 of 4 (75.0%) | 4 | 20 (+50.0%) |"
