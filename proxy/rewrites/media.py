"""Media that the model cannot take becomes a note, unless the user has only just sent it."""

from typing import Any

from proxy.catalog.dialects import GENERIC
from proxy.rewrites import attachments
from proxy.rewrites.draft import Draft
from proxy.wire.jsonio import JsonObject


def media(draft: Draft) -> bool:
    """Also turns text documents into text, and lists the media that is left in `draft.media`."""
    if not draft.history.part_lists or not _has_media(draft.history.part_lists):
        return False
    messages, target = draft.body["messages"], draft.target
    # No engine that we know reads a file part. Another server is asked.
    unreadable = target.unreadable_media | (set() if target.dialect.name == GENERIC.name else {"file"})
    turn_start = newest_turn(messages)
    newest = _newest_user_message(messages, turn_start)
    withheld_before = {"none": 0, "earlier": turn_start, "all": len(messages)}[target.withheld_media]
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
                raise attachments.refusal(param, attachments.media_type_of(part))
            elif kind in unreadable or (index < withheld_before and index != newest):
                parts[position] = attachments.note(attachments.media_type_of(part))
                draft.dropped.append(f"media.{kind}")
            else:
                place = "newest" if index == newest else "earlier" if index < turn_start else "results"
                draft.media |= {(kind, place)}
                continue
            replaced = changed = True
        if replaced and all(map(_is_text, parts)):  # a text-only model's template may take only a string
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
    return attachments.KINDS.get(kind) if type(kind) is str else None


def _is_text(part: Any) -> bool:
    return type(part) is dict and part.get("type") == "text" and type(part.get("text")) is str


def _file_text(part: JsonObject) -> str | None:
    file = part.get("file")
    if type(file) is not dict or type(file.get("file_data")) is not str:
        return None
    text, name = attachments.document_text(file["file_data"]), file.get("filename")
    return f"{name}\n\n{text}" if text is not None and name and type(name) is str else text
