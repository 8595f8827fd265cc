"""SGLang's scheduler service on its published stubs. Every reply is the raw script, a token at each step."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import grpc
from smg_grpc_proto import sglang_scheduler_pb2 as messages
from smg_grpc_proto import sglang_scheduler_pb2_grpc as service
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from bench.traffic import MODEL, SCRIPTS, STEP_SECS

_END = "<|im_end|>"
_TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.name }} {% endfor %}"  # or the proxy refuses tools
    "{% for message in messages %}{{ message.content }}<|im_end|>{% endfor %}<think>"
)


@asynccontextmanager
async def serving(folder: Path) -> AsyncIterator[str]:
    """Writes the model's files into `folder`, and yields the engine's URL."""
    server = grpc.aio.server()
    service.add_SglangSchedulerServicer_to_server(_Scheduler(folder, _write_model(folder)), server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    try:
        yield f"grpc://127.0.0.1:{port}"
    finally:
        await server.stop(None)


def _write_model(folder: Path) -> Tokenizer:
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: number for number, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([_END])
    tokenizer.add_tokens(["<think>", *(token for token in SCRIPTS["raw"] if token.startswith(("<|", "</")))])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": _END, "chat_template": _TEMPLATE}))
    (folder / "config.json").write_text(json.dumps({"eos_token_id": tokenizer.token_to_id(_END)}))
    return tokenizer


class _Scheduler(service.SglangSchedulerServicer):  # type: ignore[misc]
    def __init__(self, folder: Path, tokenizer: Tokenizer) -> None:
        self._steps = [tokenizer.encode(token).ids for token in SCRIPTS["raw"]]
        self._about = messages.GetModelInfoResponse(
            model_path=str(folder),
            tokenizer_path=str(folder),
            served_model_name=MODEL,
            is_generation=True,
            max_context_length=1 << 18,
            max_req_input_len=1 << 17,
            vocab_size=tokenizer.get_vocab_size(),
        )

    async def Generate(self, request: Any, context: object) -> AsyncIterator[Any]:
        written = 0
        for ids in self._steps:
            await asyncio.sleep(STEP_SECS - time.monotonic() % STEP_SECS)  # all streams step together
            written += len(ids)
            chunk = messages.GenerateStreamChunk(token_ids=ids, completion_tokens=written)
            yield messages.GenerateResponse(request_id=request.request_id, chunk=chunk)
        complete = messages.GenerateComplete(finish_reason="stop", completion_tokens=written)
        yield messages.GenerateResponse(request_id=request.request_id, complete=complete)

    async def GetModelInfo(self, request: object, context: object) -> Any:
        return self._about

    async def GetServerInfo(self, request: object, context: object) -> Any:
        return messages.GetServerInfoResponse()

    async def HealthCheck(self, request: object, context: object) -> Any:
        return messages.HealthCheckResponse(healthy=True)

    async def Abort(self, request: object, context: object) -> Any:
        return messages.AbortResponse(success=True)
