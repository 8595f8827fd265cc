"""The real smg router over a prefill and a decode worker, each behind its sidecar."""

import contextlib

from tests.load.test_router import ANSWER, start_pod, start_router
from tests.support import wire


async def test_both_workers_get_one_prompt_and_room_and_the_reply_is_repaired(tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        (prefill, first), (decode, second) = [await start_pod(stack, tmp_path / name) for name in "ab"]
        workers = ["--pd-disaggregation", "--prefill", first.url, "8998", "--decode", second.url]
        router = await start_router(stack, tmp_path / "router", workers)
        earlier = {"id": "call_1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        messages = [
            {"role": "user", "content": "Go."},
            {"role": "assistant", "content": "", "tool_calls": [earlier]},
            {"role": "tool", "tool_call_id": "call_1", "content": "Done."},
        ]
        reply = await router.chat(stream=True, messages=messages, tools=[wire.tool("f", n="integer")])

    assert wire.fold(reply.data) == ANSWER
    one, other = (engine.generations[-1].json for engine in (prefill, decode))
    assert (one["bootstrap_port"], one["messages"][2]["tool_call_id"]) == (8998, "functions.f:0")
    for key in ("bootstrap_host", "bootstrap_port", "bootstrap_room", "messages"):
        assert one[key] == other[key]
