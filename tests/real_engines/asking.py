"""Greedy requests through the official client. Never add a seed and a temperature: the CPU engine dies."""

import re

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def ask(client, stream=False, **options):
    """The completion; a stream is put together by the client's own accumulator."""
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    request = {"model": "smol", "messages": messages, "temperature": 0, "max_tokens": 8, **options}
    if not stream:
        return client.chat.completions.create(**request)
    state = ChatCompletionStreamState()
    for chunk in client.chat.completions.create(
        stream=True, stream_options={"include_usage": True}, **request
    ):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def saying(text):
    """Options that make the model write exactly this text, in its own tokens."""
    return {"max_tokens": 300, "extra_body": {"regex": re.sub(r"[][\\.|(){}*+?^$]", r"\\\g<0>", text)}}
