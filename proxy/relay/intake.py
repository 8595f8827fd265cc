"""From a client's bytes to what the engine is sent, and the Reply that will read the engine's answer."""

from proxy.apis.base import Api, Encoder
from proxy.catalog.target import Target
from proxy.relay.reply import Reply
from proxy.request.options import Options
from proxy.request.record import Record
from proxy.rewrites import Prepared
from proxy.wire import jsonio, large_json
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

_BOM = b"\xef\xbb\xbf"


def take_in(
    raw: bytes, header_id: str | None, api: Api, target: Target, config: Options, record: Record
) -> tuple[Prepared, bytes, Reply]:
    """The bytes are the engine's body. Raises ApiError. It touches nothing shared, so a thread may run it."""
    asked = parse_object(raw)
    if target.others:
        target = target.for_model(asked.get("model"))
    prepared, encoder = api.begin(asked, header_id, target, config, record)
    reply = open_reply(api, prepared, encoder, config, record)
    try:
        body = jsonio.dumps_shallow(prepared.body)
    except ValueError as error:
        raise _invalid(error) from None
    if api.native and not prepared.rewrites and not raw.startswith(_BOM):
        body = raw
    return prepared, body, reply


def open_reply(api: Api, prepared: Prepared, encoder: Encoder, config: Options, record: Record) -> Reply:
    """The Reply of one attempt. The encoder and the record are the request's, and may outlive it."""
    record.request_id = prepared.request_id or record.request_id
    record.engine_id = prepared.engine_id
    record.stream = prepared.stream
    record.rewrites = prepared.rewrites
    record.dropped = prepared.dropped
    record.message_hashes = prepared.message_hashes
    return Reply(api, prepared, encoder, config, record, records_error=False)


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
