"""Text, logprobs and usage in the shapes that an OpenAI-compatible server sends."""

import os
import time
from collections import defaultdict
from collections.abc import Sequence

from proxy.engines.grpc.model import Model
from proxy.engines.grpc.plan import Plan
from proxy.engines.grpc.services.base import Logprob
from proxy.engines.transport import Headers
from proxy.rewrites.draft import Draft
from proxy.wire import jsonio, sse
from proxy.wire.fields import optional
from proxy.wire.jsonio import JsonObject

_LOWEST_LOGPROB = -9999.0  # JSON has no -Infinity
_SLOT = "\0"


def usage_of(
    prompt_tokens: int, cached_tokens: int, completion_tokens: int, reasoning_tokens: int | None = None
) -> JsonObject:
    usage = {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
    }
    if reasoning_tokens is not None:
        usage["completion_tokens_details"] = {"reasoning_tokens": reasoning_tokens}
    return usage


class Writer:
    """For a reply that is not streamed, every method but `end` only takes note, and returns nothing."""

    def __init__(self, model: Model, draft: Draft, plan: Plan, chat: bool) -> None:
        body = draft.body
        self._chat, self._stream = chat, draft.engine_streams
        self._token_bytes = model.prompter.tokenizer.token_bytes
        self._top_count = plan.sampling.top_logprobs
        options = optional(body, "stream_options", dict) or {}
        self._with_usage = optional(options, "include_usage", bool, "stream_options.")
        each = optional(options, "continuous_usage_stats", bool, "stream_options.")
        self.counts_each_piece = bool(self._stream and self._with_usage and each)
        kind = "chat.completion.chunk" if self._stream else "chat.completion"
        self._header = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{os.urandom(12).hex()}",
            "object": kind if chat else "text_completion",
            "created": int(time.time()),
            "model": model.identity.info.name,
        }
        shown_ids = plan.calls[0].prompt_ids
        self._extras = {"nvext": {"token_ids": shown_ids}} if shown_ids else {}
        self._texts: dict[int, list[str]] = defaultdict(list)
        self._logprobs: dict[int, list[Logprob]] = defaultdict(list)
        self._offsets: dict[int, int] = defaultdict(int)
        self._finished: dict[int, JsonObject] = {}

    @property
    def headers(self) -> Headers:
        return [("content-type", "text/event-stream" if self._stream else "application/json")]

    def envelope(self, index: int) -> bytes | None:
        """What `piece` gives for nothing but text, with %b for that text as JSON. None if it needs more."""
        if not self._stream or self._top_count is not None or self.counts_each_piece:
            return None
        head, _, tail = self.piece(index, _SLOT).replace(b"%", b"%%").rpartition(jsonio.dumps(_SLOT))
        return head + b"%b" + tail

    def begin(self, index: int, echo: str) -> bytes:
        if not self._stream:
            return self.piece(index, echo)
        choice = self._choice(index, echo, None)
        if self._chat:
            choice["delta"] = {"role": "assistant", "content": ""}
        elif not echo and not self._extras:
            return b""
        extras, self._extras = self._extras, {}
        return self._event([choice], **extras)

    def piece(
        self, index: int, text: str, logprobs: Sequence[Logprob] = (), usage: JsonObject | None = None
    ) -> bytes:
        if self._stream:
            extras = {"usage": usage} if usage else {}
            return (
                self._event([self._choice(index, text, logprobs or None)], **extras)
                if text or logprobs
                else b""
            )
        self._texts[index].append(text)
        self._logprobs[index] += logprobs
        return b""

    def finish(self, index: int, reason: str, stop_string: str | None) -> bytes:
        ending = {"finish_reason": reason, **({"matched_stop": stop_string} if stop_string else {})}
        if self._stream:
            return self._event([self._choice(index, "", None) | ending])
        logprobs = None if self._top_count is None else self._logprobs[index]
        self._finished[index] = self._choice(index, "".join(self._texts[index]), logprobs) | ending
        return b""

    def end(self, usage: JsonObject) -> bytes:
        if self._stream:
            return self._event([], usage=usage) + sse.DONE if self._with_usage else sse.DONE
        choices = [self._finished[index] for index in sorted(self._finished)]
        return jsonio.dumps({**self._header, "choices": choices, "usage": usage, **self._extras})

    def _event(self, choices: list[JsonObject], **extras: object) -> bytes:
        return sse.encode(jsonio.dumps({**self._header, "choices": choices, **extras}))

    def _choice(self, index: int, text: str, logprobs: Sequence[Logprob] | None) -> JsonObject:
        choice: JsonObject = {"index": index}
        if not self._chat:
            choice["text"] = text
        elif self._stream:
            choice["delta"] = {"content": text} if text else {}
        else:
            choice["message"] = {"role": "assistant", "content": text}
        if logprobs is None:
            choice["logprobs"] = None
        else:
            choice["logprobs"] = (
                self._chat_logprobs(logprobs) if self._chat else self._columns(index, logprobs)
            )
        choice["finish_reason"] = None
        return choice

    def _chat_logprobs(self, logprobs: Sequence[Logprob]) -> JsonObject:
        return {
            "content": [
                {**self._scored(entry.token, entry.value), "top_logprobs": self._top(entry)}
                for entry in logprobs
            ]
        }

    def _columns(self, index: int, logprobs: Sequence[Logprob]) -> JsonObject:
        """The Completions API's logprobs."""
        scored, offsets = [self._scored(entry.token, entry.value) for entry in logprobs], []
        for token in scored:
            offsets.append(self._offsets[index])
            self._offsets[index] += len(token["token"])
        return {
            "tokens": [token["token"] for token in scored],
            "token_logprobs": [token["logprob"] for token in scored],
            "top_logprobs": [
                {top["token"]: top["logprob"] for top in self._top(entry)} for entry in logprobs
            ],
            "text_offset": offsets,
        }

    def _top(self, entry: Logprob) -> list[JsonObject]:
        """vLLM puts the sampled token first, whatever its rank."""
        ranked = sorted(entry.top, key=lambda pair: -pair[1])
        return [self._scored(*pair) for pair in ranked[: self._top_count]]

    def _scored(self, token: int, logprob: float) -> JsonObject:
        data = self._token_bytes(token)
        value = logprob if logprob > _LOWEST_LOGPROB else _LOWEST_LOGPROB
        return {"token": data.decode(errors="replace"), "logprob": value, "bytes": list(data)}
