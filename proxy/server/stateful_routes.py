"""Routes that need stored state. An engine may serve them; if it does not, the client learns what to send."""

import re

from proxy.engines.transport import Headers
from proxy.request.record import Record
from proxy.server.exchange import RawExchange
from proxy.server.response_writer import ResponseWriter
from proxy.wire import engine_errors
from proxy.wire.errors import ApiError

_RESEND = "keep each response's output items, and send the whole conversation in `input` with `store: false`"
_ADVICE = {
    re.compile(r"/v1/responses"): "There is no WebSocket mode: POST to /v1/responses, with `stream: true`.",
    re.compile(r"/v1/responses/compact"): (
        "Compaction is not served: ask the model for a summary, and send that in place of the older items."
    ),
    re.compile(r"/v1/responses/.+"): f"No response is stored: {_RESEND}.",
    re.compile(r"/v1/conversations(/.+)?"): f"No conversation is stored: {_RESEND}.",
}
_NO_SUCH_ROUTE = (404, 405)
# What web frameworks say of a route that they lack. An engine that has the route names what is missing.
_BARE = re.compile(
    r"\W*(40[45]\W*)?((file |page )?not found|method not allowed|The engine answered 40[45])\W*|\s*<.*",
    re.IGNORECASE | re.DOTALL,
)
_LONGEST_BARE_BODY = 4096


def advice_for(path: str) -> str | None:
    return next((advice for pattern, advice in _ADVICE.items() if pattern.fullmatch(path)), None)


class StatefulExchange(RawExchange):
    """Holds a 404 back until its body shows whether the engine has anything to say."""

    __slots__ = ("_advice", "_body", "_head")

    def __init__(self, writer: ResponseWriter, record: Record, advice: str) -> None:
        super().__init__(writer, record)
        self._advice = advice
        self._head: Headers = []
        self._body = b""

    def on_head(self, status: int, headers: Headers) -> None:
        if status in _NO_SUCH_ROUTE:
            self._status, self._head = status, headers
        else:
            super().on_head(status, headers)

    def on_body(self, data: bytes) -> None:
        if not self._holding:
            super().on_body(data)
            return
        self._body += data
        if len(self._body) > _LONGEST_BARE_BODY:
            self._release()

    @property
    def _holding(self) -> bool:
        return self._status in _NO_SUCH_ROUTE and not self.writer.opened

    def _release(self) -> None:
        super().on_head(self._status, self._head)
        super().on_body(self._body)

    def _finish(self, error: ApiError | None) -> None:
        if error and error.code == "route_not_supported":  # over gRPC
            error = ApiError(404, self._advice, code="state_not_stored")
        elif self._holding and not error:
            if _BARE.fullmatch(engine_errors.from_body(self._status, self._body).message):
                error = ApiError(self._status, self._advice, code="state_not_stored")
            else:
                self._release()
        super()._finish(error)
