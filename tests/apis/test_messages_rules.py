"""What Anthropic's SDK and agents expect of Messages."""

import anthropic
import pytest

from tests.apis.asking import prepare, user
from tests.apis.reading import call, events_of, messages, said
from tests.support import wire

THOUGHT = ['The "key"', " is under\n", "the mat", " 潮.", " I must", " not", " say", " so."]


async def test_the_tool_runner_goes_on_without_a_thread(engine, start_proxy):
    @anthropic.beta_async_tool
    async def tides(port: str) -> str:
        """Looks up the tide."""
        return f"14:05 in {port}"

    turns = iter(["Hm.</think>" + wire.kimi_call("tides", '{"port": "Oban"}'), "Good.</think>At 14:05."])

    @engine.on_chat
    async def answer(asked):
        asked.reply(wire.completion(next(turns)))

    proxy = await start_proxy(profile="kimi-k2.5")
    async with anthropic.AsyncAnthropic(base_url=proxy.url, api_key="unused", max_retries=0) as client:
        runner = client.beta.messages.tool_runner(
            model="m", max_tokens=99, tools=[tides], messages=[user("Go.")]
        )
        assert (await runner.until_done()).content[-1].text == "At 14:05."
    sent = engine.generations[-1].json["messages"]
    assert (sent[0]["content"], sent[-1]["content"]) == ("Go.", "14:05 in Oban")


def test_omitted_thinking_is_not_shown_and_still_replays():
    asked = {"thinking": {"type": "adaptive", "display": "omitted"}}
    body = messages.stream(said(*THOUGHT, "</think>", "No."), "kimi-k2.5", request=asked)
    assert b"the mat" not in body
    whole = messages.whole(wire.completion("".join(THOUGHT) + "</think>No."), "kimi-k2.5", request=asked)
    for content in (messages.accumulate(body).to_dict()["content"], whole["content"]):
        assert [block[block["type"]] for block in content] == ["", "No."]
        history = [user("Go."), {"role": "assistant", "content": content}, user("Why?")]
        sent = prepare(messages, {**messages.ask, "messages": history}).body["messages"]
        assert sent[1]["reasoning_content"] == "".join(THOUGHT)


@pytest.mark.parametrize(
    ("max_tokens", "events", "reason"),
    [
        (9000, said("It began", finish="length"), "model_context_window_exceeded"),
        (99, said("It began", finish="length"), "max_tokens"),
        (9000, said("It ended."), "end_turn"),
        (9000, said(call(0, '{"text": "a', "write"), finish="tool_calls"), "max_tokens"),
    ],
)
async def test_only_a_lowered_limit_that_is_reached_is_the_contexts(
    engine, start_proxy, max_tokens, events, reason
):
    engine.routes["/v1/models"] = {"data": [{"id": "m", "max_model_len": 8192}]}
    engine.streams(events)
    asked = {**messages.ask, "stream": True, "max_tokens": max_tokens}
    async with (await start_proxy()).post(messages.path, json=asked) as response:
        assert events_of(await response.read())[-2]["delta"]["stop_reason"] == reason
