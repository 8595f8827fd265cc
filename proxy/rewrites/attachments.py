"""What a part that is not text holds: its kind, its media type, and the text of a text document."""

import base64
import json
import re
from urllib.parse import unquote_to_bytes

from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

# The kind of media in each type of Chat part.
KINDS = {
    "image_url": "image",
    "input_audio": "audio",
    "audio_url": "audio",
    "video_url": "video",
    "file": "file",
}

_MEDIA_TYPE = re.compile(r"[\w.+-]{1,40}/[\w.+-]{1,100}", re.ASCII)
_DATA_URL = re.compile(r"data:([^,]{0,1024}),", re.IGNORECASE)
_TEXT_TYPE = re.compile(
    r"text/.*|application/(.*\+|x-)?(json|jsonl|ndjson|xml|yaml|toml|csv|sql|sh|javascript|typescript)"
)
_UNTYPED = ("", "application/octet-stream")


def media_type(declared: object, otherwise: str) -> str:
    """`declared` is a media type or a data: URL. Nothing else of it may reach a note or an error."""
    if not isinstance(declared, str):
        return otherwise
    found = _MEDIA_TYPE.match(declared, len("data:") if _DATA_URL.match(declared) else 0)
    return found[0].lower() if found else otherwise


def media_type_of(part: JsonObject) -> str:
    """Of a Chat part whose type is in KINDS."""
    kind, source = KINDS[part["type"]], part.get(part["type"])
    if isinstance(source, dict):
        if source.get("format"):
            return media_type(f"{kind}/{source['format']}", kind)
        source = source.get("url") or source.get("file_data")
    return media_type(source, kind) if isinstance(source, str) and _DATA_URL.match(source) else kind


def document_text(data: str, declared: str = "") -> str | None:
    """`data` is base64 or a data: URL. None unless it is a text document."""
    header = _DATA_URL.match(data)
    declared = media_type(header[0] if header else declared, "")
    if declared not in _UNTYPED and not _TEXT_TYPE.fullmatch(declared):
        return None
    payload = data[header.end() :] if header else data
    try:
        is_base64 = not header or header[1].lower().endswith(";base64")
        content = base64.b64decode(payload + "==") if is_base64 else unquote_to_bytes(payload)
        text = content.decode(json.detect_encoding(content), "strict" if declared in _UNTYPED else "replace")
    except ValueError:
        return None
    return None if "\0" in text or text.startswith("%PDF-") else text


def note(what: str) -> JsonObject:
    """Stands in for media. It depends on the media type alone, so it is the same on every turn."""
    return {"type": "text", "text": f"[{what} omitted: this model cannot read it]"}


def refusal(param: str, what: str) -> ApiError:
    message = (
        f"`{param}` holds {what} content, which this model cannot take here. Remove it, or send its text."
    )
    return ApiError(400, message, param=param, code="unsupported_media")
