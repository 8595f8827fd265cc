"""The messages of one Generate call as the bytes of a reply. It does no I/O."""

from collections.abc import Sequence
from typing import Any

import orjson
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from proxy.engines.grpc.model import Model
from proxy.engines.grpc.plan import GenerateCall, Plan
from proxy.engines.grpc.writer import Writer, usage_of
from proxy.prompts.base import Tokenizer
from proxy.request.stops import StopMatcher
from proxy.wire import engine_errors
from proxy.wire.errors import ApiError

_FINISH_REASONS = {"length": "length", "repetition": "length"}  # any other that is no failure is a stop
_FAILURES = {"abort": 502, "cancelled": 502, "error": 500, "timeout": 504}


class Output:
    """Tokens are counted here, because each engine counts those of a stream in another way."""

    __slots__ = (
        "_detokenizer",
        "_matcher",
        "_plan",
        "_watched_ids",
        "ends_in_stop_token",
        "finish_reason",
        "reasoning_tokens",
        "tokens",
    )

    def __init__(self, plan: Plan, tokenizer: Tokenizer) -> None:
        self._plan = plan
        self._detokenizer = tokenizer.detokenizer(plan.skip_special, plan.mark_spelled)
        self._matcher = StopMatcher(plan.stops, plan.keep_stop) if plan.stops else None
        self._watched_ids = plan.stop_ids | {plan.reasoning_end_id}  # one test for each token
        self.tokens = 0
        self.reasoning_tokens: int | None = None  # with the closing tag; None until that has come
        self.ends_in_stop_token = False
        self.finish_reason: str | None = None

    @property
    def stop_string(self) -> str | None:
        """The one that ended it."""
        return self._matcher.matched if self._matcher else None

    def push(self, ids: Sequence[int]) -> str:
        """It sets `finish_reason` at a stop, and reads no further."""
        if self._matcher is None and self._watched_ids.isdisjoint(ids):
            self.tokens += len(ids)
            return self._detokenizer.push_all(ids)
        push, watched_ids, text = self._detokenizer.push, self._watched_ids, ""
        for token in ids:
            self.tokens += 1
            if token in watched_ids:
                if token in self._plan.stop_ids:
                    self.ends_in_stop_token = True
                    return text + self.finish("stop") + (push(token) if self._plan.keep_stop else "")
                self.reasoning_tokens = self.reasoning_tokens or self.tokens
            if self._matcher is None or self.tokens <= self._plan.sampling.min_tokens:
                text += push(token)
                continue
            text += self._matcher.push(push(token))
            if self._matcher.matched:
                self.finish_reason = "stop"
                break
        return text

    def finish(self, reason: str | None) -> str:
        """What was held back."""
        self.finish_reason = reason
        return (self._matcher.flush() if self._matcher else "") + self._detokenizer.flush()


class ResponseReader:
    def __init__(self, model: Model, plan: Plan, number: int, writer: Writer) -> None:
        """`number` is the call's place in the plan."""
        self._service = model.identity.service
        self._parse = self._service.stubs.GenerateResponse.FromString
        self._index_of = self._service.index_of
        self._plan, self._writer = plan, writer
        count = plan.sampling.n
        self._first_index = number * count
        self.outputs = [Output(plan, model.prompter.tokenizer) for _ in range(count)]
        self._envelopes: list[bytes | None] = [None] * count  # None: the choice takes the general path
        self._began: set[int] = set()
        self.call: GenerateCall = plan.calls[number]
        self.prompt_tokens = self.call.prompt_tokens
        self.cached_tokens = 0
        self.wasting = False  # every choice has ended, and the engine does not know

    @property
    def finished(self) -> bool:
        return all(output.finish_reason for output in self.outputs)

    @property
    def completion_tokens(self) -> int:
        return sum(output.tokens for output in self.outputs)

    def feed(self, data: bytes) -> bytes:
        """Raises ApiError or DecodeError."""
        message = self._parse(data)
        chunk = message.chunk
        if not (ids := chunk.token_ids[:]):
            if message.HasField("complete"):
                return self._complete(message.complete)
            _raise_in_band_error(message)
            return b""
        at = self._index_of(chunk)
        if at >= len(self._envelopes) or (envelope := self._envelopes[at]) is None:
            return self._read(chunk, ids)
        output = self.outputs[at]
        text = output.push(ids)
        if output.finish_reason:
            return self._write(at, text)
        return envelope % orjson.dumps(text) if text else b""

    def flush(self) -> bytes:
        """The text that is still held when the call has failed."""
        unfinished = [at for at in sorted(self._began) if not self.outputs[at].finish_reason]
        return b"".join([self._write(at, self.outputs[at].finish(None)) for at in unfinished])

    def _complete(self, part: Any) -> bytes:
        # In a stream, its ids are ones that have already come.
        ids = [] if self._plan.engine_streams else self._service.output_ids(part)[:]
        out = self._read(part, ids)
        at, reason = self._index_of(part), part.finish_reason
        if self.outputs[at].finish_reason:
            return out
        if reason in _FAILURES:
            message = f"The engine ended the generation early ({reason})."
            raise ApiError(_FAILURES[reason], message, code="engine_reply_broken")
        return out + self._write(at, self.outputs[at].finish(_FINISH_REASONS.get(reason, "stop")))

    def _read(self, part: Any, ids: Sequence[int]) -> bytes:
        at = self._index_of(part)
        if at >= len(self.outputs):
            raise engine_errors.broken_reply("has a choice that was not asked for")
        self.prompt_tokens = part.prompt_tokens or self.prompt_tokens  # the engine may have expanded images
        if at == 0:  # later choices find the first one's prompt in the cache
            self.cached_tokens = part.cached_tokens or self.cached_tokens
        out, output = b"" if at in self._began else self._begin(at), self.outputs[at]
        if output.finish_reason or not ids:
            self.wasting = bool(ids) and self.finished
            return out
        before = output.tokens
        text = output.push(ids)
        if self._plan.sampling.top_logprobs is None:
            return out + self._write(at, text)
        shown = output.tokens - before - (output.ends_in_stop_token and not self._plan.keep_stop)
        return out + self._write(at, text, self._service.logprobs(part)[-len(ids) :][:shown])

    def _begin(self, at: int) -> bytes:
        self._began.add(at)
        self._envelopes[at] = self._writer.envelope(self._first_index + at)
        return self._writer.begin(self._first_index + at, self.call.echo)

    def _write(self, at: int, text: str, logprobs: Sequence[Any] = ()) -> bytes:
        output, index = self.outputs[at], self._first_index + at
        counts = self._writer.counts_each_piece
        counted = self.prompt_tokens, self.cached_tokens, output.tokens, output.reasoning_tokens
        usage = usage_of(*counted) if counts else None
        out = self._writer.piece(index, text, logprobs, usage)
        if not output.finish_reason:
            return out
        self._envelopes[at] = None
        # The engine ends a choice at a stop token by itself, but knows nothing of stop strings.
        self.wasting = self.finished and any(other.stop_string for other in self.outputs)
        return out + self._writer.finish(index, output.finish_reason, output.stop_string)


def _raise_in_band_error(message: Any) -> None:
    """Older servicers send an error as field 4, with its text in field 1. Today's protos reserve it."""
    if (error := _unknown_field(message, 4)) is not None:
        text = _unknown_field(Empty.FromString(error), 1) or b""
        raise engine_errors.from_doc({"message": text.decode(errors="replace")}, 500)


def _unknown_field(message: Any, number: int) -> bytes | None:
    fields: Any = UnknownFieldSet(message)  # its stubs do not say that it is iterable
    found = (each.data for each in fields if each.field_number == number)
    return next((data for data in found if type(data) is bytes), None)
