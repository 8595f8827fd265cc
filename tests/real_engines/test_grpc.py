"""What only the gRPC scheduler API shows. The tests of the other files run over it too."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import openai
import pytest
from smg_grpc_proto import sglang_scheduler_pb2 as pb
from smg_grpc_proto import sglang_scheduler_pb2_grpc as rpc

from proxy.config import Config
from proxy.engines.grpc import model
from proxy.engines.grpc.transport import GrpcTransport
from tests.command import eventually, status_of
from tests.real_engines.asking import ask, both_ways
from tests.real_engines.greedy import answers_file, greedy_answers


@pytest.fixture
def running_requests(engine_url):
    """As the scheduler counts them."""
    with grpc.insecure_channel(engine_url.removeprefix("grpc://")) as channel:
        scheduler = rpc.SglangSchedulerStub(channel)
        yield lambda: scheduler.GetLoads(pb.GetLoadsRequest(), timeout=30).aggregate.total_running_reqs


@both_ways
@pytest.mark.filterwarnings("ignore:deprecated")
def test_greedy_answers_equal_those_over_http(client, stream):
    if not (over_http := answers_file().read_text()):
        pytest.skip("the HTTP half has not run")
    assert greedy_answers(client, stream) == json.loads(over_http)


@both_ways
def test_several_choices(client, stream):
    reply = ask(client, stream, n=2, max_tokens=4)
    assert [(c.index, c.message.content) for c in reply.choices] == [
        (i, "The capital of France") for i in (0, 1)
    ]
    assert reply.usage.completion_tokens == 8


def test_a_repeated_prompt_is_cached(client):
    ask(client, max_tokens=1)
    usage = ask(client, max_tokens=1).usage
    assert 0 < usage.prompt_tokens_details.cached_tokens <= usage.prompt_tokens


def test_two_live_requests_may_share_an_id(client, engine_log):
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda _: ask(client, True, extra_body={"request_id": "twin"}), range(2)))
    assert [("Paris" in reply.choices[0].message.content, reply.id) for reply in replies] == [
        (True, "twin")
    ] * 2
    assert len(set(re.findall(r"tm-\w+-twin", engine_log.read_text()))) == 2


@pytest.mark.filterwarnings("ignore:deprecated")
@pytest.mark.parametrize("n", [1, 2])
def test_a_hang_up_frees_the_scheduler(client, running_requests, n):
    endless = {"prompt": "Tides", "max_tokens": 1900, "extra_body": {"ignore_eos": True}}
    with client.completions.create(model="smol", temperature=0, stream=True, n=n, **endless) as stream:
        next(stream)
        eventually(lambda: running_requests() == n)
    eventually(lambda: running_requests() == 0, seconds=15)


def test_a_stop_string_frees_the_scheduler(client, running_requests):
    reply = ask(client, stop="capital", max_tokens=1900, extra_body={"ignore_eos": True})
    assert reply.choices[0].message.content == "The "
    eventually(lambda: running_requests() == 0, seconds=15)


def test_a_structural_tag(client):
    tag = {"type": "structural_tag", "format": {"type": "const_string", "value": "<tide>high</tide>"}}
    assert ask(client, max_tokens=30, response_format=tag).choices[0].message.content == "<tide>high</tide>"


def test_a_grammar_that_does_not_compile_is_a_400(client):
    with pytest.raises(openai.BadRequestError, match="regex"):
        ask(client, extra_body={"regex": "("})


def test_health_generates_only_when_asked_to(sidecar, engine_log):
    assert status_of(f"{sidecar.url}/health") == 200
    assert "HEALTH_CHECK" not in engine_log.read_text()
    eventually(lambda: status_of(f"{sidecar.url}/health_generate") == 200)


async def test_the_tokenizer_comes_from_the_engine(engine_url, monkeypatch):
    monkeypatch.setattr(model, "find_model_folder", lambda _: None)  # as in another container
    transport = GrpcTransport(Config(upstream=engine_url))
    target = await transport.discover(None)
    await transport.close()
    assert (target.reasons["model_dir"], target.eos_ids) == ("sent by the engine", (2,))
