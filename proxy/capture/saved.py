"""Reads what people save: a capture, cases, a `curl -N` stream, a whole reply or plain model text."""

import codecs
import json
import re
from dataclasses import dataclass, field

from proxy.capture.answers import chunk, json_object
from proxy.capture.entries import VERSION, VERSION_KEY
from proxy.wire import jsonio, sse
from proxy.wire.jsonio import JsonObject

_HTTP_HEADS = re.compile(r"(?:HTTP/[\d.]+ \d{3}.*\n(?:.+\n)*\n)+")  # curl -i
_CAPTURE = re.compile(rf'^[\[\s]{{0,16}}\{{\s*"{VERSION_KEY}"|[{{,]\s*"{VERSION_KEY}"\s*:\s*\d', re.MULTILINE)
_CASE_KEYS = [re.compile(rf'[{{,]\s*"{key}"\s*:') for key in ("id", "profile", r"expect\w*")]
_EVENT = re.compile(r'^[ \t]*data: ?\{\s*"', re.MULTILINE)
_STREAM_START = re.compile(r"\s*(?:data:|event:|id:|retry:|:)")
_PASTED_LINES = re.compile(r"\A(?:[ \t]*(?:```|//|#|\$ ).*\n|\s)+|\n```\s*\Z")  # a fence, comment or command
_CHOICES = re.compile(r'"choices"\s*:\s*\[\s*\{')
_MESSAGE = re.compile(r'"message"\s*:\s*\{|"finish_reason"\s*:')
_BETWEEN_ENTRIES = re.compile(r"[\s\[\],\ufeff]*")


class UnreadableError(Exception):
    """Its text names the cause, and quotes no prompt."""


@dataclass
class Saved:
    """One of `entries`, `cases` and `reply` is filled."""

    entries: list[JsonObject] = field(default_factory=list)
    cases: list[JsonObject] = field(default_factory=list)
    reply: bytes = b""
    notes: list[str] = field(default_factory=list)  # what was left out


def read_saved(data: bytes, finish_reason: str) -> Saved:
    """Model text becomes a reply that ends with `finish_reason`."""
    saved = Saved()
    text = decode(data, saved.notes)
    if not text.strip():
        raise UnreadableError("it is empty")
    head = _HTTP_HEADS.match(text)
    body = text[head.end() :] if head else text
    bare = _PASTED_LINES.sub("", body)
    if (bare.startswith(("[", "{")) and _CAPTURE.search(body)) or f'\n{{"{VERSION_KEY}"' in body:
        saved.entries = _records(body, "capture", VERSION_KEY, saved.notes)
        if others := [each[VERSION_KEY] for each in saved.entries if each[VERSION_KEY] != VERSION]:
            raise UnreadableError(f"its capture version is {others[0]!r:.20}; this tokenmend reads {VERSION}")
    elif bare.startswith(("[", "{")) and all(key.search(bare) for key in _CASE_KEYS):
        saved.cases = _records(bare, "case file", "profile", saved.notes)
    elif _EVENT.search(body) and (_STREAM_START.match(body) or '"choices"' in body):
        saved.reply = _stream(body, saved.notes)
    elif (
        head or (bare.startswith("{") and _CHOICES.search(bare) and _MESSAGE.search(bare)) or _is_error(bare)
    ):
        saved.reply = bare.strip().encode()
        if json_object(saved.reply) is None:
            raise UnreadableError("it starts as a reply that was not streamed, but its JSON is cut or broken")
    else:
        saved.reply = chunk({"content": text.removesuffix("\n")}, finish_reason)  # editors add the newline
    return saved


def decode(data: bytes, notes: list[str]) -> str:
    """Text with LF line ends and no BOM."""
    decoder = codecs.getincrementaldecoder(json.detect_encoding(data))()
    try:
        text = decoder.decode(data)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UnreadableError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    if "\0" in text:
        raise UnreadableError("it is not text; save the file as UTF-8")
    if decoder.getstate()[0]:
        notes.append("the file ends inside a character, which is left out")
    return re.sub(r"\r+\n", "\n", text) if "\n" in text else text.replace("\r", "\n")


def _is_error(body: str) -> bool:
    doc = json_object(body)
    return doc is not None and (doc.get("object") == "error" or doc.keys() == {"error"})


def _records(text: str, kind: str, key: str, notes: list[str]) -> list[JsonObject]:
    """One on each line, or as jq prints them."""
    entries, decoder, at = [], json.JSONDecoder(), 0
    while (gap := _BETWEEN_ENTRIES.match(text, at)) and (start := gap.end()) < len(text):
        try:
            value, at = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            value, at = None, text.find("\n{", start) + 1 or len(text)
        if not isinstance(value, dict) or key not in value:
            line = text.count("\n", 0, start) + 1
            notes.append(f"line {line} is cut or is not a {kind}'s, and is left out")
        else:
            entries.append(value)
    if not entries:
        raise UnreadableError(f"it is a {kind} with no whole line")
    return entries


def _stream(text: str, notes: list[str]) -> bytes:
    """Line by line, since pasting loses blank lines and adds indentation."""
    docs: list[JsonObject] = []
    for number, line in enumerate(text.split("\n"), 1):
        name, _, data = line.strip().partition(":")
        if name == "data" and data.strip() and not "[DONE]".startswith(data.strip()):
            if (doc := json_object(data)) is None:
                notes.append(f"line {number} is cut or is not JSON, and is left out")
            else:
                docs.append(doc)
    if not any("choices" in doc for doc in docs):
        raise UnreadableError("the stream has no whole Chat Completions chunk; save the engine's own reply")
    return b"".join(sse.encode(jsonio.dumps(doc)) for doc in docs)
