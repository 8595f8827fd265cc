"""The two ways into a Reply: from a client's request, and from an engine's response."""

import codecs
from contextlib import suppress

from proxy.apis.base import Api, Encoder
from proxy.catalog.target import Target
from proxy.relay.output import Output
from proxy.relay.reply import Reply
from proxy.request.changes import NO_CHANGES, Changes
from proxy.request.options import Options
from proxy.request.record import Record
from proxy.rewrites.draft import Draft
from proxy.wire import engine_errors, jsonio, large_json
from proxy.wire.errors import ApiError, invalid_json
from proxy.wire.jsonio import JsonObject


def take_in(
    raw: bytes,
    header_id: str | None,
    api: Api,
    target: Target,
    config: Options,
    record: Record,
    changes: Changes = NO_CHANGES,
    output: Output | None = None,
) -> tuple[Draft, bytes, Reply]:
    """The bytes are the engine's body. Raises ApiError. It touches nothing shared, so a thread may run it.

    A second try brings the `output` that it adds to.
    """
    asked = parse_object(raw)
    named = asked.get("model")
    renamed = type(named) is str and (served := target.served_name(named)) != named
    if renamed:
        asked["model"] = served
    if target.others:
        target = target.for_model(asked.get("model"))
    draft, make_encoder = api.begin(asked, header_id, target, config, changes)
    if renamed:
        draft.rewrites.append("model_name")
    if output is None:
        reply = open_reply(api, draft, make_encoder(record), config, record)
    else:
        reply = Reply(api, draft, output, config, record)
    try:
        body = jsonio.dumps_shallow(draft.body)
    except ValueError as error:
        raise invalid_json(error) from None
    if api.native and not draft.rewrites and not raw.startswith(codecs.BOM_UTF8):
        body = raw
    return draft, body, reply


def open_reply(api: Api, draft: Draft, encoder: Encoder, config: Options, record: Record) -> Reply:
    """The Reply of an attempt that begins the client's reply."""
    record.request_id = draft.request_id or record.request_id
    record.engine_id = draft.engine_id
    record.model = draft.target.model
    record.stream = draft.stream
    record.rewrites = draft.rewrites
    record.dropped = draft.dropped
    record.message_hashes = draft.message_hashes
    return Reply(api, draft, Output(encoder, record, api.native), config, record)


def parse_object(raw: bytes) -> JsonObject:
    try:
        body = large_json.loads(raw)
    except ValueError as error:
        raise invalid_json(error) from None
    if not isinstance(body, dict):
        raise ApiError(400, "The request body must be a JSON object.", code="invalid_json")
    return body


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
        elif "event-stream" in content_type:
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
