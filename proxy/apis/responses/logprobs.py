"""An engine scores every token that it generates. A response gives only the scores of its output text.

tokens   "Hm"  "</think>"  "\\n\\nYes"  "."  "<|im_end|>"
texts    "Hm" (reasoning)  "Yes."
scores                     "\\n\\nYes"  "."

Each text is looked for in the tokens' bytes, behind the one before it. One that a repair has changed is not
found, and has no scores.
"""

from collections import deque
from typing import Any, NamedTuple

from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject


class _Token(NamedTuple):
    start: int
    word_start: int  # behind its leading whitespace, which the fixers may trim
    end: int
    score: JsonObject


class Logprobs:
    def __init__(self, streamed: bool) -> None:
        self._streamed = streamed
        self._output = bytearray()
        self._matched = 0  # bytes of it that earlier texts have used or passed
        self._tokens: deque[_Token] = deque()  # those that begin behind these

    def add(self, logprobs: Any) -> None:
        """Takes the `logprobs` of a Chat choice."""
        entries = logprobs.get("content") if type(logprobs) is dict else None
        for entry in entries if type(entries) is list else ():
            if type(entry) is not dict:  # a folded reply keeps it as bytes
                entry = jsonio.loads(jsonio.dumps(entry))
            if score := _score(entry):
                others = entry.get("top_logprobs")
                score["top_logprobs"] = [*filter(None, map(_score, others if type(others) is list else ()))]
                start, data = len(self._output), bytes(score["bytes"])
                self._output += data
                end = len(self._output)
                self._tokens.append(_Token(start, end - len(data.lstrip()), end, score))

    def take(self, text: str) -> list[JsonObject]:
        """The scores of the tokens that wrote the next text. A token that wrote two goes with the first."""
        data = text.encode(errors="replace")
        start = self._find(data)
        if start >= 0:
            self._matched = start + len(data)
        elif self._streamed:  # or every later search would be longer
            start = self._matched = len(self._output)
        scores = []
        while self._tokens and self._tokens[0].start < self._matched:
            if (token := self._tokens.popleft()).end > start:
                scores.append(token.score)
        return scores

    def _find(self, data: bytes) -> int:
        """Markup may hold the same letters, so a match at a token's start wins, and in a stream the last."""
        if self._output.startswith(data, self._matched):
            return self._matched
        for token in reversed(self._tokens) if self._streamed else self._tokens:
            if (start := self._output.find(data, token.start, token.word_start + len(data))) >= 0:
                return start
        return self._output.find(data, self._matched)


def _score(entry: Any) -> JsonObject | None:
    if type(entry) is not dict or type(token := entry.get("token")) is not str:
        return None
    try:
        data = bytes(iter(entry["bytes"]))
    except (KeyError, TypeError, ValueError):  # Chat allows null there, and Responses does not
        data = token.encode(errors="replace")
    return {"token": token, "logprob": entry.get("logprob"), "bytes": list(data)}
