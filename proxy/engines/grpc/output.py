"""One choice's tokens as text, up to its stop token or stop string."""

from collections.abc import Sequence

from proxy.engines.grpc.plan import Plan
from proxy.prompts.base import Tokenizer
from proxy.request.stops import StopMatcher


class Output:
    """Tokens are counted here, because each engine counts those of a stream in another way."""

    __slots__ = ("_detokenizer", "_matcher", "_plan", "ends_in_stop_token", "finish_reason", "tokens")

    def __init__(self, plan: Plan, tokenizer: Tokenizer) -> None:
        self._plan = plan
        self._detokenizer = tokenizer.detokenizer(plan.skip_special, plan.mark_spelled)
        self._matcher = StopMatcher(plan.stops, plan.keep_stop) if plan.stops else None
        self.tokens = 0
        self.ends_in_stop_token = False
        self.finish_reason: str | None = None

    @property
    def stop_string(self) -> str | None:
        """The one that ended it."""
        return self._matcher.matched if self._matcher else None

    def push(self, ids: Sequence[int]) -> str:
        """It sets `finish_reason` at a stop, and reads no further."""
        push, stop_ids, text = self._detokenizer.push, self._plan.stop_ids, ""
        for token in ids:
            self.tokens += 1
            if token in stop_ids:
                self.ends_in_stop_token = True
                return text + self.finish("stop") + (push(token) if self._plan.keep_stop else "")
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
