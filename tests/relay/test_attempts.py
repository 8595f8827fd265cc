import contextlib
import gc
import json
import tracemalloc

import pytest

from proxy.apis.chat import CHAT
from proxy.apis.routes import APIS
from proxy.catalog.dialects import SGLANG
from proxy.catalog.profiles import FAMILIES
from proxy.catalog.target import Target
from proxy.relay.intake import ReplyReader, take_in
from proxy.request.changes import Changes
from proxy.request.options import Options
from proxy.request.recall import NotReadyError, Recall
from proxy.request.record import Record
from proxy.wire import jsonio, sse
from proxy.wire.errors import ApiError
from tests.support.offline import new_reply

MESSAGES = [{"role": "user", "content": "Hi"}]
REQUESTS = {
    "/v1/chat/completions": {
        "messages": MESSAGES,
        "tools": [{"type": "function", "function": {"name": "f"}}],
    },
    "/v1/messages": {
        "messages": MESSAGES,
        "max_tokens": 9,
        "tools": [{"name": "f", "input_schema": {"type": "object"}}],
    },
    "/v1/responses": {"input": "Hi", "tools": [{"type": "custom", "name": "f"}]},
}


def chunk(delta, finish=None):
    return sse.encode(
        jsonio.dumps({"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})
    )


def call(**function):
    return chunk({"tool_calls": [{"index": 0, "id": "call_1", "function": function}]})


def streamed(path):
    return new_reply({"model": "m", "stream": True, **REQUESTS[path]}, parsers=True, api=APIS[path])


@pytest.mark.parametrize("path", REQUESTS)
def test_a_request_leaves_no_reference_cycle(path):
    def relay():
        reply, _ = streamed(path)
        events = [chunk({"content": "So."}), call(name="f", arguments='{"input": "')]
        events += [call(arguments=text) for text in ("a", "b", '"}')]
        out = b"".join(map(reply.feed, [*events, chunk({}, "tool_calls"), sse.DONE]))
        assert b'"name":"f"' in out
        assert reply.error is None

    relay()  # fills caches
    gc.collect()
    gc.disable()
    try:
        relay()
        assert gc.collect() == 0
    finally:
        gc.enable()


@pytest.mark.parametrize("path", REQUESTS)
def test_an_attempts_error_stays_off_the_record(path):
    reply, record = streamed(path)
    error = ApiError(502, "Gone.")
    reply.close(error)
    assert reply.error is error
    assert record.error is None


def test_a_stream_does_not_keep_its_parsed_prompt():
    request = json.dumps(
        {"messages": [{"role": "user", "content": "word " * 200_000}], "max_tokens": 9}
    ).encode()
    target = Target(SGLANG, FAMILIES["qwen3"])
    tracemalloc.start()
    try:
        draft, reply = take_in(request, None, CHAT, target, Options(), Record("chat", "/", "id"))[::2]
        draft.body = {}  # as a transport does
        assert tracemalloc.get_traced_memory()[0] < 200_000
        assert not reply.ended
    finally:
        tracemalloc.stop()


def test_an_error_status_is_not_read_as_a_stream():
    reader = ReplyReader(streamed("/v1/chat/completions")[0], stream=True)
    reader.head(400, "text/plain")
    assert reader.feed(b'{"error": {"message": "No."}}') == b""
    with pytest.raises(ApiError) as raised:
        reader.end()
    assert raised.value.status == 400


def test_a_stream_does_not_keep_the_stored_items_that_it_referred_to():
    def read(keys):
        return [jsonio.dumps({"role": "assistant", "content": "word " * 200_000})]

    recall, target = Recall(bytes, read, 1 << 20, 1 << 30), Target(SGLANG, FAMILIES["qwen3"])
    request = jsonio.dumps({"input": [{"id": "msg_1"}, *MESSAGES]})
    arguments = (request, None, APIS["/v1/responses"], target, Options(), Record("responses", "/", "id"))
    tracemalloc.start()
    try:
        with contextlib.suppress(NotReadyError):  # since what it found is large
            take_in(*arguments, Changes(recall=recall))
        draft, reply = take_in(*arguments, Changes(recall=recall))[::2]
        draft.body = {}
        recall.let_go()
        assert tracemalloc.get_traced_memory()[0] < 200_000
        assert not reply.ended
    finally:
        tracemalloc.stop()
