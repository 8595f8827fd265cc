"""Media that the model cannot take becomes a note, unless the user has only just sent it."""

import base64
import codecs
import json
import re
from contextlib import suppress
from email.message import Message
from encodings import aliases, normalize_encoding
from typing import Any
from urllib.parse import unquote_to_bytes

from proxy.catalog.dialects import GENERIC
from proxy.rewrites.draft import Draft
from proxy.rewrites.history import is_text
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
SEALED_SUMMARY = "summary of the earlier conversation"  # which another server has encrypted

_MEDIA_TYPE = re.compile(r"[\w.+-]{1,40}/[\w.+-]{1,100}", re.ASCII)
_DATA_URL = re.compile(r"data:([^,]{0,1024}),", re.IGNORECASE)
_TEXT_TYPE = re.compile(
    r"text/.*|application/(.*\+|x-)?(json|jsonl|ndjson|xml|yaml|toml|csv|sql|sh|javascript|typescript)"
)
_UNTYPED = ("", "application/octet-stream")
# Not every codec is a charset: punycode takes quadratic time, and Python remembers each unknown name.
_CHARSETS = {*aliases.aliases, *aliases.aliases.values(), "koi8_u", "cp874"}
_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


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
    kind = media_type(header[0] if header else declared, "")
    if kind not in _UNTYPED and not _TEXT_TYPE.fullmatch(kind):
        return None
    payload = data[header.end() :] if header else data
    try:
        is_base64 = not header or header[1].lower().endswith(";base64")
        content = base64.b64decode(payload + "==") if is_base64 else unquote_to_bytes(payload)
        text = _decoded(content, header[1] if header else declared[:1024], is_typed=kind not in _UNTYPED)
    except (LookupError, ValueError):
        return None
    return None if "\0" in text or text.startswith("%PDF-") else text


def _decoded(content: bytes, content_type: str, is_typed: bool) -> str:
    """By its byte order mark, or its declared charset, or as UTF-8, or as Windows saves Western text."""
    header = Message()
    header["content-type"] = content_type
    charset = normalize_encoding(str(header.get_param("charset", "")).lower())
    if charset in _CHARSETS and not content.startswith(_ORDER_MARKS):
        with suppress(UnicodeError):
            return content.decode(charset)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeError:
        if not is_typed or (charset and charset not in _CHARSETS):
            raise
    text = content.decode(charset or json.detect_encoding(content), "replace")
    is_damaged = charset or not text.replace("\ufffd", "").isascii()  # other letters in it were read
    return text if is_damaged else content.decode("cp1252", "replace")


def note(what: str) -> JsonObject:
    """Stands in for media. It depends on the media type alone, so it is the same on every turn."""
    return {"type": "text", "text": f"[{what} omitted: this model cannot read it]"}


def refusal(param: str, what: str) -> ApiError:
    message = (
        f"`{param}` holds {what} content, which this model cannot take here. Remove it, or send its text."
    )
    return ApiError(400, message, param=param, code="unsupported_media")


def media(draft: Draft) -> bool:
    """Also turns text documents into text, and lists the media that is left in `draft.media`."""
    if not draft.history.part_lists or not _has_media(draft.history.part_lists):
        return False
    messages, target = draft.body["messages"], draft.target
    # No engine that we know reads a file part. Another server is asked.
    unreadable = target.unreadable_media | draft.changes.unreadable_media
    if target.dialect.name != GENERIC.name:
        unreadable.add("file")
    turn_start = newest_turn(messages)
    newest = _newest_user_message(messages, turn_start)
    withheld_before = {"none": 0, "earlier": turn_start, "all": len(messages)}[draft.changes.withheld_media]
    changed = False
    for index, message in enumerate(messages):
        parts = message.get("content")
        if type(parts) is not list:
            continue
        replaced = False
        for position, part in enumerate(parts):
            if not (kind := _kind(part)):
                continue
            if kind == "file" and (text := _file_text(part)) is not None:
                parts[position] = {"type": "text", "text": text}
            elif kind in unreadable and index == newest:
                param = f"messages[{index}].content[{position}]"
                raise refusal(param, media_type_of(part))
            elif kind in unreadable or (index < withheld_before and index != newest):
                parts[position] = note(media_type_of(part))
                draft.dropped.append(f"media.{kind}")
            else:
                place = "newest" if index == newest else "earlier" if index < turn_start else "results"
                draft.media |= {(kind, place)}
                continue
            replaced = changed = True
        if replaced and all(map(is_text, parts)):  # a text-only model's template may take only a string
            message["content"] = "\n\n".join(part["text"] for part in parts)
    return changed


def newest_turn(messages: list[JsonObject]) -> int:
    """Where the messages that the model has not answered begin. A prefill is no answer."""
    for index in reversed(range(len(messages))):
        message = messages[index]
        if message["role"] == "assistant" and (index < len(messages) - 1 or message.get("tool_calls")):
            return index + 1
    return 0


def _newest_user_message(messages: list[JsonObject], turn_start: int) -> int | None:
    """None after tool results: clients send a tool's media in the user message that follows them."""
    roles = {message["role"]: index for index, message in enumerate(messages[turn_start:], turn_start)}
    return None if "tool" in roles else roles.get("user")


def _has_media(part_lists: list[list[Any]]) -> bool:
    for parts in part_lists:
        for part in parts:
            if type(part) is dict and part.get("type") != "text" and _kind(part):
                return True
    return False


def _kind(part: Any) -> str | None:
    kind = part.get("type") if type(part) is dict else None
    return KINDS.get(kind) if type(kind) is str else None


def _file_text(part: JsonObject) -> str | None:
    file = part.get("file")
    if type(file) is not dict or type(file.get("file_data")) is not str:
        return None
    text, name = document_text(file["file_data"]), file.get("filename")
    return f"{name}\n\n{text}" if text is not None and name and type(name) is str else text
