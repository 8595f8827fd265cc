"""What a request's attempts change because the engine refused an earlier one, before any output."""

from dataclasses import dataclass, field

from proxy.guidance.refusal import names_grammar
from proxy.rewrites import Prepared
from proxy.rewrites.guided_calls import SENT
from proxy.rewrites.optional_fields import leave_out
from proxy.rewrites.tools import remove_null_required
from proxy.server.refused_fields import Finding, find_refused, remember
from proxy.server.token_limit import lower_limit, set_limit
from proxy.wire import jsonio
from proxy.wire.errors import ApiError

FIELD_REFUSED = "field_refused"
LIMIT_LOWERED = "limit_lowered"
STREAM_CUT = "stream_cut"

_MOST_CHANGES = 8
_NULL_IN_SCHEMA = "None is not of type 'array'"  # SGLang's words


@dataclass(slots=True)
class Refit:
    changes: int = 0
    refused: list[Finding] = field(default_factory=list)
    limit: int | None = None
    cleans_schemas: bool = False
    without_stream: bool = False  # for the next attempt only

    def learn(self, error: ApiError, engine_status: int, prepared: Prepared) -> str | None:
        """Notes the change that the error calls for, and gives the cause of the next attempt."""
        cause = self._change(error, engine_status, prepared) if self.changes < _MOST_CHANGES else None
        self.changes += cause is not None
        return cause

    def apply(self, prepared: Prepared) -> bytes:
        """Makes the changes, and gives the engine's body."""
        body = prepared.body
        left_out = leave_out(body, prepared.given, [each.refusal for each in self.refused], prepared.dropped)
        if left_out and "refused_fields" not in prepared.rewrites:
            prepared.rewrites.append("refused_fields")
        if self.limit is not None:
            set_limit(body, self.limit)
            prepared.rewrites.append("token_limit")
        if self.cleans_schemas and remove_null_required([*prepared.turn.tools.values()]):
            prepared.rewrites.append("null_required")
        if self.without_stream:
            self.without_stream, body["stream"] = False, False
            body.pop("stream_options", None)
        return jsonio.dumps(body)

    def confirm(self, prepared: Prepared | None) -> None:
        """The engine took the request, so the fields that were left out are what it had refused."""
        for each in self.refused:
            if each.holds_for_others and prepared and prepared.target:
                remember(prepared.target, each.refusal)

    def _change(self, error: ApiError, engine_status: int, prepared: Prepared) -> str | None:
        body, target = prepared.body, prepared.target
        if (limit := lower_limit(error, body)) is not None:
            self.limit = limit
            return LIMIT_LOWERED
        if _NULL_IN_SCHEMA in error.message and remove_null_required([*prepared.turn.tools.values()]):
            self.cleans_schemas = True
            return FIELD_REFUSED
        is_about_our_grammar = prepared.guidance in SENT and names_grammar(error)
        if not is_about_our_grammar and (finding := find_refused(error, body, prepared.given)):
            self.refused.append(finding)
            return FIELD_REFUSED
        was_cut = engine_status == 200 and error.code == "engine_reply_broken" and body.get("stream")
        # A decode worker's request cannot be repeated: the first try used up the prefill worker's cache.
        if was_cut and target and target.dialect.cuts_failed_streams and "disaggregated_params" not in body:
            self.without_stream = True
            return STREAM_CUT
        return None
