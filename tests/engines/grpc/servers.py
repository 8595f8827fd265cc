"""The three engines on their published stubs, each with its quirks. The model's output is a script."""

import asyncio
import hashlib
import io
import itertools
import json
import zipfile
from dataclasses import dataclass

import grpc
from smg_grpc_proto import (
    sglang_scheduler_pb2,
    sglang_scheduler_pb2_grpc,
    trtllm_service_pb2,
    trtllm_service_pb2_grpc,
    vllm_engine_pb2,
    vllm_engine_pb2_grpc,
)
from smg_grpc_proto.generated import common_pb2

from tests.engines.grpc.model import CONTEXT, END_OF_TURN, EOS, VOCABULARY, encode

CACHED = 3


@dataclass
class Asked:
    """A Generate request, whichever engine's it is."""

    raw: object
    prompt: list
    stream: bool
    sampling: object
    n: int
    max_tokens: int | None
    stop_ids: set  # all that the engine will stop at
    top_logprobs: int | None
    guide: tuple | None
    metadata: dict | None = None


class Engine:
    """`then` is a coroutine function that gets the call's context once the script has run out."""

    options = ()
    obeys_probe = True  # it has a grammar backend, and no reasoning parser holds that back

    def __init__(self, folder):
        self.folder, self.model, self.context_length = folder, "m", CONTEXT
        self.reported_path = str(folder)
        self.asked, self.aborted = [], []
        self.running = self.sent = self.health_checks = 0
        self.healthy, self.key, self.digest, self.finish_reason = True, None, None, None
        self.says("ok")

    def says(self, *texts, step=1, end=(END_OF_TURN,), then=None):
        """A text for each choice; the last serves the rest."""
        self.scripts, self.step, self.then = [[*encode(text), *end] for text in texts], step, then

    async def start(self, port=0, credentials=None, extend=None):
        self.server = grpc.aio.server(options=self.options)
        self.register(self.server)
        if extend:
            extend(self.server)
        address = f"127.0.0.1:{port}"
        add_port = self.server.add_secure_port if credentials else self.server.add_insecure_port
        self.port = add_port(address, *filter(None, [credentials]))
        self.url = f"grpc{'s' if credentials else ''}://127.0.0.1:{self.port}"
        await self.server.start()

    async def stop(self):
        await self.server.stop(None)

    async def Generate(self, request, context):
        await self._check_key(context)
        asked = self.read(request)
        if (
            asked.guide and "const_string" in asked.guide[1] and (asked.max_tokens or 8) < 8
        ):  # discovery's probe
            dictated = json.loads(asked.guide[1])["format"]["value"]
            ids = encode(dictated if self.obeys_probe else "The sea is wet.")[: asked.max_tokens]
            yield self.pb.GenerateResponse(complete=self.complete(asked, 0, ids, ids, "length"))
            return
        asked.metadata = dict(context.invocation_metadata())
        self.asked.append(asked)
        self.running += 1
        try:
            choices = [self._choice(asked, index) for index in range(asked.n)]
            for message in self.order(filter(None, itertools.chain(*itertools.zip_longest(*choices)))):
                self.sent += 1
                yield message
            if self.then:
                await self.then(context)
        finally:
            self.running -= 1

    def order(self, messages):
        return messages

    def _choice(self, asked, index):
        script = self.scripts[min(index, len(self.scripts) - 1)][: asked.max_tokens]
        stop = next((at + 1 for at, token in enumerate(script) if token in asked.stop_ids), None)
        ids, last = script[:stop], []
        for at in range(0, len(ids) if asked.stream else 0, self.step):
            last = ids[at : at + self.step]
            yield self.pb.GenerateResponse(chunk=self.chunk(asked, index, last, at + len(last)))
        if not self.then:
            reason = self.finish_reason or ("stop" if stop else "length")
            complete = self.complete(asked, index, ids, last if asked.stream else ids, reason)
            yield self.pb.GenerateResponse(complete=complete)

    def common(self, asked, ids):
        fields = {"prompt_tokens": len(asked.prompt), "cached_tokens": CACHED}
        return fields if asked.top_logprobs is None else fields | self.logprobs(ids, asked.top_logprobs)

    def logprobs(self, ids, count):
        tops = [
            dict(zip(("token_ids", "values"), zip(*top(i, count), strict=True), strict=False)) for i in ids
        ]
        found = {"token_ids": ids, "token_logprobs": [-0.5] * len(ids), "top_logprobs": tops if count else []}
        return {"output_logprobs": found}

    async def Abort(self, request, context):
        self.aborted += getattr(request, "request_ids", None) or [request.request_id]
        return self.pb.AbortResponse()

    async def HealthCheck(self, request, context):
        self.health_checks += 1
        return self.pb.HealthCheckResponse(healthy=self.healthy)

    async def GetModelInfo(self, request, context):
        await self._check_key(context)
        return self.pb.GetModelInfoResponse(**self.info())

    def info(self):
        paths = {"model_path": self.reported_path, "tokenizer_path": self.reported_path}
        return {**paths, "served_model_name": self.model, "max_context_length": self.context_length}

    async def GetTokenizer(self, request, context):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for path in self.folder.iterdir():
                archive.write(path, path.name)
        data = buffer.getvalue()
        yield common_pb2.GetTokenizerChunk(data=data[:1000])
        digest = self.digest or hashlib.sha256(data).hexdigest()
        yield common_pb2.GetTokenizerChunk(data=data[1000:], sha256=digest)

    async def _check_key(self, context):
        if self.key and dict(context.invocation_metadata()).get("authorization") != f"Bearer {self.key}":
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "no")


def top(token, count):
    return [(token, -0.5), (ord("?"), float("-inf"))][:count]


async def forever(context):
    await asyncio.Future()


def _one_of(params):
    kind = params.WhichOneof("constraint")
    return kind and (kind.removeprefix("ebnf_"), getattr(params, kind))


class Sglang(Engine, sglang_scheduler_pb2_grpc.SglangSchedulerServicer):
    name, pb = "sglang", sglang_scheduler_pb2
    register = sglang_scheduler_pb2_grpc.add_SglangSchedulerServicer_to_server

    def read(self, request):
        params = request.sampling_params
        return Asked(
            request,
            list(request.tokenized.input_ids),
            request.stream,
            params,
            params.n,
            params.max_new_tokens if params.HasField("max_new_tokens") else None,
            set() if params.ignore_eos else {EOS, END_OF_TURN, *params.stop_token_ids},
            request.top_logprobs_num if request.return_logprob else None,
            _one_of(params),
        )

    def chunk(self, asked, index, ids, total):
        return {"index": index, "token_ids": ids, "completion_tokens": total, **self.common(asked, ids)}

    def complete(self, asked, index, ids, last, reason):
        fields = {"output_ids": last, "completion_tokens": len(ids), **self.common(asked, last)}
        return {"index": index if asked.stream else 0, "finish_reason": reason, **fields}

    def info(self):
        wrong = {"vocab_size": 128256, "max_context_length": 4 * self.context_length}
        return {**super().info(), **wrong, "max_req_input_len": self.context_length}


class Vllm(Engine, vllm_engine_pb2_grpc.VllmEngineServicer):
    name, pb = "vllm", vllm_engine_pb2
    register = vllm_engine_pb2_grpc.add_VllmEngineServicer_to_server

    def read(self, request):
        params = request.sampling_params
        return Asked(
            request,
            list(request.tokenized.input_ids),
            request.stream,
            params,
            params.n or 1,
            params.max_tokens if params.HasField("max_tokens") else None,
            {*params.stop_token_ids, *([] if params.ignore_eos else [EOS, END_OF_TURN])},
            params.logprobs if params.HasField("logprobs") else None,
            _one_of(params),
        )

    def chunk(self, asked, index, ids, total):
        return {"index": index, "token_ids": ids, "completion_tokens": len(ids), **self.common(asked, ids)}

    def complete(self, asked, index, ids, last, reason):
        fields = {"output_ids": last, "completion_tokens": len(last), **self.common(asked, last)}
        return {"index": index, "finish_reason": reason, **fields}


class Trtllm(Engine, trtllm_service_pb2_grpc.TrtllmServiceServicer):
    name, pb = "trtllm", trtllm_service_pb2
    register = trtllm_service_pb2_grpc.add_TrtllmServiceServicer_to_server
    options = (("grpc.max_receive_message_length", 1 << 20),)  # really 32 MiB
    GetTokenizer = trtllm_service_pb2_grpc.TrtllmServiceServicer.GetTokenizer  # unimplemented
    max_input_len = 1024

    def read(self, request):
        guided = request.guided_decoding
        kind = guided.GuideType.Name(guided.guide_type).lower().removeprefix("guide_type_")
        return Asked(
            request,
            list(request.tokenized.input_token_ids),
            request.streaming,
            request.sampling_config,
            request.sampling_config.num_return_sequences,
            request.max_tokens,
            {*request.stop_token_ids, *([] if request.ignore_eos else [EOS])},
            request.output_config.logprobs if request.output_config.HasField("logprobs") else None,
            (kind.removeprefix("ebnf_"), guided.guide) if guided.guide else None,
        )

    def order(self, messages):
        completes = []
        for message in messages:
            if message.HasField("complete"):
                completes.append(message)
            else:
                yield message
        yield from completes

    def chunk(self, asked, index, ids, total):
        ids = self._trimmed(asked, ids)
        return {
            "sequence_index": index,
            "token_ids": ids,
            "completion_tokens": total,
            **self.common(asked, ids),
        }

    def complete(self, asked, index, ids, last, reason):
        ids = self._trimmed(asked, ids)
        fields = {"output_token_ids": ids, "completion_tokens": len(ids), **self.common(asked, ids)}
        return {"sequence_index": index, "finish_reason": reason, **fields}

    def _trimmed(self, asked, ids):
        return ids if asked.raw.include_stop_token_in_output else [i for i in ids if i not in asked.stop_ids]

    def logprobs(self, ids, count):
        def entry(token, logprob, **more):
            return {"token_id": token, "logprob": logprob, **more}

        return {"logprobs": [entry(i, -0.5, top_logprobs=[entry(*t) for t in top(i, count)]) for i in ids]}

    async def HealthCheck(self, request, context):
        return self.pb.HealthCheckResponse(status="OK" if self.healthy else "The executor is down")

    def info(self):
        lengths = {"max_input_len": self.max_input_len, "max_seq_len": self.context_length}
        return {"model_id": self.model, "vocab_size": VOCABULARY, **lengths}


ENGINES = (Sglang, Trtllm, Vllm)
