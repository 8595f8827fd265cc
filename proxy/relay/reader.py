"""Decides whether an engine's response is a stream, a whole reply or an error, and reads it as that."""

from contextlib import suppress

from proxy.relay.reply import Reply
from proxy.wire import engine_errors, large_json
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject


class ReplyReader:
    __slots__ = ("_doc", "_reply", "_status", "_stream", "held")

    def __init__(self, reply: Reply, stream: bool) -> None:
        """`stream`: the client asked for a stream, and gets one whatever the engine sends."""
        self._reply = reply
        self._stream = stream
        self._status = 0
        self._doc: JsonObject | None = None
        self.held: list[bytes] | None = []  # the body so far, or None once it is known to be an event stream

    def head(self, status: int, content_type: str) -> None:
        self._status = status
        if status != 200:
            return
        if self._stream and "json" not in content_type:
            self.held = None
        elif "event-stream" in content_type and self._reply.engine_streams:
            self.held = None
            self._reply.output.fold()

    def feed(self, data: bytes) -> bytes:
        if self.held is None:
            return self._reply.feed(data)
        self.held.append(data)
        return b""

    def parse_ahead(self) -> None:
        """The slow part of `end`, for a complete reply that is not streamed. A thread may run it."""
        body = b"".join(self.held or ())
        self.held = [body]
        with suppress(ValueError):  # `end` reports it
            doc = large_json.loads_reply(body)
            self._doc = doc if type(doc) is dict else None

    def end(self, error: ApiError | None = None) -> bytes:
        """The rest of the client's bytes. Raises ApiError when a held body is an error or unreadable."""
        if self.held is None or error:
            return self._reply.close(error)
        body, doc = b"".join(self.held), self._doc
        self.held, self._doc = [], None  # a slow client keeps this reader alive
        if self._status != 200:
            raise engine_errors.from_body(self._status, body)
        return self._reply.whole_as_stream(body) if self._stream else self._reply.whole(body, doc)
