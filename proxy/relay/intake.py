"""From a client's bytes to what the engine is sent, and the Reply that will read the engine's answer."""

import codecs

from proxy.apis.base import Api, Encoder
from proxy.catalog.target import Target
from proxy.relay.output import Output
from proxy.relay.reply import Reply
from proxy.request.changes import NO_CHANGES, Changes
from proxy.request.options import Options
from proxy.request.record import Record
from proxy.rewrites import Prepared
from proxy.wire import jsonio, large_json
from proxy.wire.errors import ApiError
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
) -> tuple[Prepared, bytes, Reply]:
    """The bytes are the engine's body. Raises ApiError. It touches nothing shared, so a thread may run it.

    A second try brings the `output` that it adds to.
    """
    asked = parse_object(raw)
    if target.others:
        target = target.for_model(asked.get("model"))
    prepared, make_encoder = api.begin(asked, header_id, target, config, changes)
    if output is None:
        reply = open_reply(api, prepared, make_encoder(record), config, record)
    else:
        reply = Reply(api, prepared, output, config, record)
    try:
        body = jsonio.dumps_shallow(prepared.body)
    except ValueError as error:
        raise _invalid(error) from None
    if api.native and not prepared.rewrites and not raw.startswith(codecs.BOM_UTF8):
        body = raw
    return prepared, body, reply


def open_reply(api: Api, prepared: Prepared, encoder: Encoder, config: Options, record: Record) -> Reply:
    """The Reply of an attempt that begins the client's reply."""
    record.request_id = prepared.request_id or record.request_id
    record.engine_id = prepared.engine_id
    record.stream = prepared.stream
    record.rewrites = prepared.rewrites
    record.dropped = prepared.dropped
    record.message_hashes = prepared.message_hashes
    return Reply(api, prepared, Output(encoder, record, api.native), config, record)


def parse_object(raw: bytes) -> JsonObject:
    try:
        body = large_json.loads(raw)
    except ValueError as error:
        raise _invalid(error) from None
    if not isinstance(body, dict):
        raise ApiError(400, "The request body must be a JSON object.", code="invalid_json")
    return body


def _invalid(error: ValueError) -> ApiError:
    return ApiError(400, f"The request body is not valid JSON: {error}.", code="invalid_json")
