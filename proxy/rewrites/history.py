"""One pass over the messages: it checks their types, and notes what the rewrites need to visit.

Agents resend hundreds of messages on every turn, so checks are inline and only an error builds a path.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

from proxy.wire.errors import bad_field
from proxy.wire.fields import optional, required, wrong_type
from proxy.wire.jsonio import JsonObject

_HASH_DIGITS = 12
INSTRUCTION_ROLES = ("system", "developer")

# For each id, the calls of the latest turn that used it, last first. Results take them in order.
_Awaited = dict[str | None, list[JsonObject]]


class History:
    """Its lists hold the body's own objects, so a change to one is a change to the request."""

    other_forms = False  # it has legacy function messages or custom calls
    has_late_system = False  # a system or developer message that is not the first
    has_unnamed_results = False  # without a call's id
    has_unordered_results = False  # one is not that of the next call without a result
    has_stray_results = False  # not in the run of results behind a call, or one too many there
    has_replies = False  # an assistant's message or a result

    def __init__(self) -> None:
        self.calls: list[JsonObject] = []  # function calls, in order
        self.results: list[tuple[JsonObject, JsonObject]] = []  # a tool message, and its call
        self.without_content: list[JsonObject] = []  # assistant messages with calls only
        self.with_reasoning: list[JsonObject] = []
        self.with_empty_calls: list[JsonObject] = []
        self.part_lists: list[list[Any]] = []  # each content that is an array
        self.declared_tools: list[tuple[str, list[Any]]] = []  # a message's own, by path


def read_history(messages: list[Any]) -> History:
    history = History()
    made = history.calls
    awaited: _Awaited = {}
    room = 0  # for results, behind the latest calls
    prompts = answered = 0
    for index, message in enumerate(messages):
        if type(message) is not dict:
            raise wrong_type(f"messages[{index}]", dict)
        content = message.get("content")
        if type(content) is not str and content is not None:
            if type(content) is not list:
                raise bad_field(f"messages[{index}].content", "must be a string or an array")
            history.part_lists.append(content)
        role = message.get("role")
        if role == "tool":
            call_id = message.get("tool_call_id")
            if type(call_id) is not str and call_id is not None:
                raise wrong_type(f"messages[{index}].tool_call_id", str)
            if calls := awaited.get(call_id):
                call = calls.pop() if len(calls) > 1 else calls[0]
                history.results.append((message, call))
                if answered < len(made) and made[answered] is call:
                    answered += 1
                else:
                    history.has_unordered_results = True
            else:
                history.has_unordered_results = True
                history.has_unnamed_results |= not call_id
            if room:
                room -= 1
            else:
                history.has_stray_results = True
            continue
        room = 0
        if role == "assistant":
            if "reasoning_content" in message or "reasoning" in message:
                history.with_reasoning.append(message)
            if (calls := message.get("tool_calls")) is None:
                history.other_forms |= bool(message.get("function_call"))
                continue
            if type(calls) is not list:
                raise wrong_type(f"messages[{index}].tool_calls", list)
            room = len(calls)
            if room == 1 and _is_plain_call(call := calls[0]):  # most turns
                made.append(call)
                awaited[call["id"]] = [call]
            else:
                _read_calls(calls, index, history, awaited)
            if not room:
                history.with_empty_calls.append(message)
            elif content is None:
                history.without_content.append(message)
        elif role == "function":
            history.other_forms = True
        elif type(role) is not str:
            raise wrong_type(f"messages[{index}].role", str)
        else:
            prompts += 1
            if "tools" in message and (tools := optional(message, "tools", list, f"messages[{index}].")):
                history.declared_tools.append((f"messages[{index}].tools", tools))
            elif index and role in INSTRUCTION_ROLES:
                history.has_late_system = True
    history.has_replies = prompts < len(messages)
    return history


def _read_calls(calls: list[Any], index: int, history: History, awaited: _Awaited) -> None:
    made = [
        call
        for position, call in enumerate(calls)
        if _is_plain_call(call) or _check_call(call, f"messages[{index}].tool_calls[{position}]")
    ]
    history.calls += made
    history.other_forms |= len(made) < len(calls) and any(call.get("type") == "custom" for call in calls)
    by_id: _Awaited = {}
    for call in reversed(made):
        by_id.setdefault(call.get("id"), []).append(call)
    awaited |= by_id


def _is_plain_call(call: Any) -> bool:
    try:
        return type(call["function"]["name"]) is str and type(call["id"]) is str
    except (KeyError, TypeError):
        return False


def _check_call(call: Any, path: str) -> bool:
    """Whether it calls a function, as opposed to a custom tool."""
    if type(call) is not dict:
        raise wrong_type(path, dict)
    if call.get("function") is None and call.get("type") not in (None, "function"):
        return False
    required(required(call, "function", dict, f"{path}."), "name", str, f"{path}.function.")
    optional(call, "id", str, f"{path}.")
    return True


def turns(messages: list[JsonObject]) -> Iterator[tuple[list[JsonObject], list[JsonObject]]]:
    """Each run of the assistant's messages, with all that follows it until the next."""
    replies: list[JsonObject] = []
    rest: list[JsonObject] = []
    for message in messages:
        if message["role"] != "assistant":
            rest.append(message)
        elif rest:
            yield replies, rest
            replies, rest = [message], []
        else:
            replies.append(message)
    yield replies, rest


def calls_of(replies: list[JsonObject]) -> list[JsonObject]:
    """Their function calls, whose types `read_history` has checked."""
    return [call for reply in replies for call in reply.get("tool_calls") or () if call.get("function")]


def is_text(part: Any) -> bool:
    return type(part) is dict and part.get("type") == "text" and type(part.get("text")) is str


def reasoning_of(message: JsonObject) -> str:
    """Under either of its names."""
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    return reasoning if type(reasoning) is str else ""


def hash_message(message: JsonObject) -> str:
    """The start of sha256(role + NUL + text), where text parts are joined with nothing between them."""
    data = f"{message['role']}\0{text_of(message)}".encode("utf-8", "surrogatepass")
    return hashlib.sha256(data).hexdigest()[:_HASH_DIGITS]


def text_of(message: JsonObject) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(map(_part_text, content))


def _part_text(part: Any) -> str:
    text = part.get("text") if isinstance(part, dict) else part
    return text if isinstance(text, str) else ""
