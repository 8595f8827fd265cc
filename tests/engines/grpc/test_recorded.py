"""Replies recorded from SGLang 0.5.23 with SmolLM2, and from vLLM 0.35.0 with scripted text."""

import json
from pathlib import Path

import grpc
import pytest
from google.protobuf.json_format import ParseDict

from tests.engines.grpc.asking import ask, choices, documents, only, refusal, usage
from tests.engines.grpc.model import write_model
from tests.engines.grpc.servers import Sglang, Vllm
from tests.support import wire

FIRST_FOUR = {"sglang": [504, 3575, 282, 4649], "vllm": [791, 1176, 315, 279]}
LOGPROBS = {"sglang": [-0.059, -0.002, -0.009], "vllm": [0, 0, 0]}


class Replaying:
    def _recording(self, name):
        return json.loads((Path(__file__).parent / "recorded" / self.name / f"{name}.json").read_text())

    def info(self):
        return self._recording("GetModelInfo")["messages"][0] | {"served_model_name": self.model}

    async def Generate(self, request, context):
        recording = self._recording(self.playing)
        for message in recording["messages"]:
            yield ParseDict(message, self.pb.GenerateResponse())
        if (status := recording["status"])["code"] != "OK":
            await context.abort(grpc.StatusCode[status["code"]], status["details"])


@pytest.fixture(scope="module")
def model_dir(tmp_path_factory):
    vocabulary = {"[EOS]": 2, "a": 0} | {f"[{token}]": token for token in range(1, 8000) if token != 2}
    return write_model(tmp_path_factory.mktemp("model"), "a", vocabulary, eos_token_id=2)


@only(*(type(kind.__name__, (Replaying, kind), {}) for kind in (Sglang, Vllm)))
async def test_recorded_replies(engine, start_proxy):
    proxy = await start_proxy(model_alias=("m=smol",))

    async def play(name, stream=True, **fields):
        engine.playing = name
        return await ask(proxy, stream, **fields)

    tokens = [f"[{token}]" for token in FIRST_FOUR[engine.name]]
    streamed, whole = await play("stream"), await play("non_stream", stream=False)
    assert wire.fold(streamed) == wire.fold(whole)
    assert wire.fold(whole).content.startswith("".join(tokens))
    assert usage(streamed)["total_tokens"] == usage(whole)["total_tokens"] == 16 + 12

    both = await play("n2", n=2)
    assert wire.fold(both, 0) == wire.fold(both, 1) == wire.Answer(content="".join(tokens), finish="length")
    assert usage(both)["completion_tokens"] == 8

    stopped = await play("stop_token", stop_token_ids=FIRST_FOUR[engine.name][3:])
    assert wire.fold(stopped) == wire.Answer(content="".join(tokens[:3]), finish="stop")

    scored = choices(documents(await play("logprobs", logprobs=True, top_logprobs=2)))
    entries = [entry for choice in scored if choice["logprobs"] for entry in choice["logprobs"]["content"]]
    assert [round(entry["logprob"], 3) for entry in entries] == LOGPROBS[engine.name]

    for engine.playing, code in [("bad_regex", None), ("overlong", "context_length_exceeded")]:
        status, error = await refusal(proxy, stream=True)
        assert (status, error["code"]) == (400, code)
