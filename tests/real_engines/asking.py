"""Greedy requests through the official client. Never add a seed and a temperature: the CPU engine dies."""

import math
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
    chunks = client.chat.completions.create(stream=True, stream_options={"include_usage": True}, **request)
    # SGLang may begin with any choice, and the accumulator fails unless it meets them in order.
    for chunk in sorted(chunks, key=lambda chunk: chunk.choices[0].index if chunk.choices else math.inf):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def saying(text):
    """Options that make the model write exactly this text, in its own tokens."""
    pattern = re.sub(r"[][\\.|(){}*+?^$]", r"\\\g<0>", text).replace("\n", r"\n")
    return {"max_tokens": 300, "extra_body": {"regex": pattern}}
