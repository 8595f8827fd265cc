"""gpt-oss, whose markers are told by their token ids."""

import pytest

from tests.engines.grpc.asking import ask, only
from tests.engines.grpc.servers import Trtllm
from tests.prompts.conftest import o200k  # noqa: F401
from tests.support import wire

CHANNEL, MESSAGE, END, START, RETURN, CALL = 200005, 200008, 200007, 200006, 200002, 200012
SPACE = 220


@pytest.fixture
def model_dir(tmp_path):
    return tmp_path


def spelled(text):
    """o200k's first tokens are the printable ASCII characters."""
    return [ord(letter) - ord("!") for letter in text]


@pytest.mark.downloads
@only(Trtllm)
async def test_a_spelled_marker_is_text_and_a_call_ends_the_turn(engine, start_proxy, o200k):  # noqa: F811
    proxy = await start_proxy(profile="gpt-oss", harmony_vocabulary=o200k)
    thought = [
        CHANNEL,
        *spelled("analysis"),
        MESSAGE,
        *spelled("a<|end|>b"),
        END,
        START,
        *spelled("assistant"),
    ]
    engine.scripts = [
        [*thought, CHANNEL, *spelled("final"), MESSAGE, *spelled("x<y<z"), RETURN, *spelled("no")]
    ]
    for stream in (False, True):
        assert wire.fold(await ask(proxy, stream)) == wire.Answer("a<|end|>b", "x<y<z", finish="stop")
        assert wire.fold(await ask(proxy, stream, stop="y<z")).content == "x<"
    recipient = [*spelled("commentary"), SPACE, *spelled("to=functions.tides")]
    engine.scripts = [[*thought, CHANNEL, *recipient, MESSAGE, *spelled("{}"), CALL, *spelled("no")]]
    answer = wire.fold(await ask(proxy, stream=True, tools=[wire.tool("tides")]))
    assert (answer.calls, answer.finish) == ([["tides", "{}"]], "tool_calls")
    assert {RETURN, CALL} <= engine.asked[0].stop_ids
    assert END not in engine.asked[0].stop_ids
