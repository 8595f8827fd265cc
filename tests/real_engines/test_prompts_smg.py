"""Kimi's token ids beside those of smg, a gateway with its own Rust ports of Moonshot's encoders."""

import contextlib
import json
import random
import re
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from smg_grpc_proto import sglang_scheduler_pb2 as pb
from smg_grpc_proto import sglang_scheduler_pb2_grpc as rpc

from tests.command import eventually, status_of
from tests.prompts import samples
from tests.prompts.models import KIMI_K2, KIMI_K3, Model, kimi_model, user, write_json
from tests.support.sockets import free_port

SMG = Path(sys.executable).with_name("smg")
pytestmark = pytest.mark.skipif(not SMG.exists(), reason="needs `pip install smg==1.13.0`")


class Listener(rpc.SglangSchedulerServicer):
    """An engine that only notes its prompt."""

    def __init__(self, folder):
        self.folder, self.ids = str(folder), None

    def Generate(self, request, context):
        self.ids = list(request.tokenized.input_ids)
        yield pb.GenerateResponse(complete=pb.GenerateComplete(finish_reason="stop"))

    def HealthCheck(self, request, context):
        return pb.HealthCheckResponse(healthy=True)

    def GetServerInfo(self, request, context):
        return pb.GetServerInfoResponse()

    def GetModelInfo(self, request, context):
        paths = {"model_path": self.folder, "tokenizer_path": self.folder}
        return pb.GetModelInfoResponse(
            served_model_name="m", is_generation=True, max_context_length=99999, **paths
        )


@contextlib.contextmanager
def smg_ids(folder):
    """A function from a request to the ids that smg sends its engine."""
    engine, server, port = Listener(folder), grpc.server(ThreadPoolExecutor(4)), str(free_port())
    rpc.add_SglangSchedulerServicer_to_server(engine, server)
    worker = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    argv = [SMG, "launch", "--host", "127.0.0.1", "--port", port]
    argv += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port()), "--log-level", "warn"]
    argv += ["--worker-urls", worker, "--model-path", folder]

    def ask(messages, **fields):
        body = json.dumps({"model": "m", "messages": messages, **fields}).encode()
        url, headers = f"http://127.0.0.1:{port}/v1/chat/completions", {"content-type": "application/json"}
        engine.ids = None
        status_of(urllib.request.Request(url, body, headers))
        return engine.ids

    with subprocess.Popen(argv, env={"HOME": str(folder)}) as smg:
        try:
            eventually(lambda: ask([user("q")]), 60)
            yield ask
        finally:
            smg.kill()
            server.stop(0)


def kimi_folder(folder, special, model_type, architecture):
    """With every pair of printable bytes as a token, a cut in another place gives other ids."""
    pairs = [bytes([first, second]) for first in range(32, 127) for second in range(32, 127)]
    kimi_model(folder, special, pieces=pairs)
    write_json(folder, "config.json", {"model_type": model_type, "architectures": [architecture]})
    config = json.loads((folder / "tokenizer_config.json").read_text())
    auto_map = {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]}
    write_json(folder, "tokenizer_config.json", config | {"auto_map": auto_map})
    return folder


def test_kimi_k3(tmp_path):
    kimi_folder(tmp_path, KIMI_K3, "kimi_k3", "KimiK3ForConditionalGeneration")
    model, rng = Model(tmp_path, "kimi-k3"), random.Random(0)
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object", "$id": "é"}}}
    extras = [{}, {"tool_choice": "none"}, {"tool_choice": "required"}, {"reasoning_effort": "low"}]
    extras += [{"response_format": schema}, {"response_format": {"type": "json_object"}}]
    with smg_ids(tmp_path) as ask:
        for _ in range(200):
            # smg writes a nested value without the spaces that Moonshot's Python puts in it.
            messages = samples.conversation(rng, nested=False)
            fields = {"tools": samples.tools(rng), "chat_template_kwargs": {"thinking": rng.random() < 0.5}}
            fields |= rng.choice(extras)
            assert model.prompt(*messages, **fields).ids == ask(messages, **fields)


def test_kimi_k25_tools(tmp_path):
    kimi_folder(tmp_path, KIMI_K2, "kimi_k25", "KimiK25ForConditionalGeneration")
    model, rng = Model(tmp_path, "kimi-k2.5"), random.Random(0)
    with smg_ids(tmp_path) as ask:
        for _ in range(200):
            tools = samples.tools(rng)
            ours, theirs = model.prompt(user("q"), tools=tools).ids, ask([user("q")], tools=tools)
            if re.search(
                r"Array<.*[{<]\n", model.decode(ours)
            ):  # smg indents these deeper than Moonshot does
                ours, theirs = (re.sub("\n +", "\n", model.decode(ids)) for ids in (ours, theirs))
            assert ours == theirs
