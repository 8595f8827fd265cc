"""Moving, merging and retyping messages for a template that mishandles their shape. No text is lost."""

from collections import OrderedDict
from itertools import takewhile
from typing import Any

from proxy.formats.writing import PastCall, write_calls
from proxy.rewrites.draft import Draft
from proxy.rewrites.history import INSTRUCTION_ROLES
from proxy.rewrites.messages import join_contents
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject

_SAID = ("content", "tool_calls", "function_call", "reasoning_content", "reasoning", "refusal", "audio")


def empty_calls(draft: Draft) -> bool:
    """Templates take the key for a call."""
    for message in draft.history.with_empty_calls:
        del message["tool_calls"]
        if message.get("content") is None:
            message["content"] = ""
    return bool(draft.history.with_empty_calls)


def empty_reply(draft: Draft) -> bool:
    """Servers take a last assistant message for a prefill, and refuse an empty one."""
    messages = draft.body["messages"]
    end = len(messages)
    while end > 1 and messages[end - 1]["role"] == "assistant" and not any(map(messages[end - 1].get, _SAID)):
        end -= 1
    if end == len(messages):
        return False
    if draft.body.get("continue_final_message") or draft.body.get("add_generation_prompt") is False:
        return False
    return _replace(draft, messages[:end])


def result_ids(draft: Draft) -> bool:
    """A result without an id gets that of the one call which is still unanswered."""
    if not draft.history.has_unnamed_results:
        return False
    changed = False
    # By id. A plain dict would step over every deleted entry to find its first.
    waiting: OrderedDict[str | None, list[JsonObject]] = OrderedDict()
    for message in draft.body["messages"]:
        if message["role"] == "assistant":
            waiting = OrderedDict()
            for call in message.get("tool_calls") or ():
                if call.get("function"):
                    waiting.setdefault(call.get("id"), []).append(call)
        elif message["role"] == "tool":
            if not message.get("tool_call_id") and len(waiting) == 1:
                ((call_id, calls),) = waiting.items()
                if call_id and len(calls) == 1:
                    message["tool_call_id"], changed = call_id, True
                    draft.history.results.append((message, calls[0]))
            waiting.pop(message.get("tool_call_id"), None)
    return changed


def text_parts(draft: Draft) -> bool:
    """Content that is a list of text parts becomes a string."""
    faults = draft.target.family.mishandles
    in_results, elsewhere = "list-result" in faults, "list-content" in faults
    if not (draft.history.part_lists and (in_results or elsewhere)):
        return False
    changed = False
    for message in draft.body["messages"]:
        parts = message.get("content")
        is_due = type(parts) is list and (in_results if message["role"] == "tool" else elsewhere)
        if is_due and all(map(_is_text, parts)):
            message["content"], changed = "\n".join(part["text"] for part in parts), True
    return changed


def _is_text(part: Any) -> bool:
    return type(part) is dict and part.get("type") == "text" and type(part.get("text")) is str


def late_system(draft: Draft) -> bool:
    """It becomes the user's where it stands, since moving it to the front would change the prefix."""
    faults = draft.target.family.mishandles
    takes_none = "system" in faults
    if not (takes_none or (draft.history.has_late_system and "late-system" in faults)):
        return False
    changed = False
    for message in draft.body["messages"][0 if takes_none else 1 :]:
        if message["role"] in INSTRUCTION_ROLES and not message.get("tools"):
            message["role"], changed = "user", True
    return changed


def split_results(draft: Draft) -> bool:
    """A result moves up to its call, unless the model has replied in between."""
    if not (draft.history.has_stray_results and "split-results" in draft.target.family.mishandles):
        return False
    blocks: list[list[JsonObject]] = []  # a message, and the results that belong behind it
    waiting: dict[str | None, list[JsonObject]] = {}
    previous = ""
    for message in draft.body["messages"]:
        role = message["role"]
        if role == "tool" and message.get("tool_call_id") in waiting:
            waiting.pop(message.get("tool_call_id")).append(message)
        elif role == "tool" and blocks:
            blocks[-1].append(message)
        else:
            blocks.append([message])
        if role == "assistant":
            if previous != "assistant":  # the engine has cached all that came before this reply
                waiting = {}
            ids = [call.get("id") for call in message.get("tool_calls") or ()]
            waiting |= {each: blocks[-1] for each in ids if type(each) is str}
        previous = role
    return _replace(draft, [message for block in blocks for message in block])


def past_calls(draft: Draft) -> bool:
    """Calls that the template would not print become text, or the model would make them again."""
    shape = draft.target.family.calls
    if "calls" not in draft.target.family.mishandles or shape is None:
        return False
    number = 0
    for message in draft.body["messages"]:
        calls = message.get("tool_calls") if message["role"] == "assistant" else None
        if not calls or not (written := _read_calls(calls, number)):
            continue
        text, said = write_calls(shape, written), message.get("content")
        if type(said) is list:
            message["content"] = [*said, {"type": "text", "text": shape.lead + text}]
        else:
            message["content"] = said + shape.lead + text if said else text
        del message["tool_calls"]
        number += len(written)
        draft.history.has_stray_results = True
    return number > 0


def _read_calls(calls: list[JsonObject], first: int) -> list[PastCall]:
    """Empty if one cannot be written, as when `tool_forms` or `call_arguments` is off."""
    try:
        read = [
            PastCall(call["function"]["name"], jsonio.loads_text(call["function"]["arguments"]), number)
            for number, call in enumerate(calls, first)
        ]
    except (AttributeError, KeyError, TypeError, ValueError):
        return []
    return read if all(type(call.arguments) is dict for call in read) else []


def lone_results(draft: Draft) -> bool:
    """A result that follows no call becomes the user's, as does any for a template that prints none."""
    faults = draft.target.family.mishandles
    takes_none = "results" in faults
    if not (takes_none or (draft.history.has_stray_results and "lone-result" in faults)):
        return False
    changed, room = False, 0
    for message in draft.body["messages"]:
        if message["role"] != "tool":
            room = len(message.get("tool_calls") or ()) if message["role"] == "assistant" else 0
        elif room and not takes_none:
            room -= 1
        else:
            content = message.get("content") or ""
            message.clear()
            message.update(role="user", content=content)
            changed = True
    draft.turn.after_results &= not changed or draft.body["messages"][-1]["role"] == "tool"
    return changed


def user_after_result(draft: Draft) -> bool:
    """Its text joins the result. Results cannot hold media, so an empty reply goes before that."""
    if "user-after-result" not in draft.target.family.mishandles:
        return False
    runs: list[tuple[JsonObject, list[Any]]] = []  # a message, and the contents that join it
    for message in draft.body["messages"]:
        content = message.get("content")
        if message["role"] != "user" or not runs or runs[-1][0]["role"] != "tool":
            runs.append((message, []))
        elif type(content) is not list:
            runs[-1][1].append(content)
        elif all(map(_is_text, content)):
            runs[-1][1].extend([part["text"] for part in content] or [""])
        else:
            runs += [({"role": "assistant", "content": ""}, []), (message, [])]
    for message, contents in runs:
        if contents:
            message["content"] = _joined([message.get("content"), *contents])
    return _replace(draft, [message for message, _ in runs])


def first_user(draft: Draft) -> bool:
    """An empty user message opens a history that lacks one."""
    faults, messages = draft.target.family.mishandles, draft.body["messages"]
    must_lead = "assistant-first" in faults
    if not (messages and (must_lead or "no-user" in faults)):
        return False
    start = 0
    for message in messages:
        role = message["role"]
        if role == "user":
            return False
        # A result ended an earlier request, which got the empty message. It stays, to keep the prefix.
        if role == "tool" or (role == "assistant" and must_lead):
            break
    while start < len(messages) and messages[start]["role"] in INSTRUCTION_ROLES:
        start += 1
    return _replace(draft, [*messages[:start], {"role": "user", "content": ""}, *messages[start:]])


def repeated_roles(draft: Draft) -> bool:
    """Neighbours of one role merge, for a template that wants the roles to alternate."""
    if "repeated-role" not in draft.target.family.mishandles:
        return False
    messages = draft.body["messages"]
    continued = messages[-1] if messages and draft.body.get("continue_final_message") else None
    runs: list[list[JsonObject]] = []  # each merges into its last message
    for message in messages:
        role = message["role"]
        repeats = runs and runs[-1][-1]["role"] == role and role in ("user", "assistant")
        if repeats and message is not continued and not any(map(runs[-1][-1].get, (*_SAID[1:], "tools"))):
            runs[-1].append(message)
        else:
            runs.append([message])
    for run in runs:
        if len(run) > 1:
            run[-1]["content"] = _joined([message.get("content") for message in run])
    return _replace(draft, [run[-1] for run in runs])


def _joined(contents: list[Any]) -> str | list[Any]:
    """The leading strings become one even if parts follow, as they were in the request before."""
    said = [content for content in contents if content]
    texts = list(takewhile(lambda content: type(content) is str, said))
    return join_contents(["\n\n".join(texts), *said[len(texts) :]] if texts else said)


def _replace(draft: Draft, fitted: list[JsonObject]) -> bool:
    messages = draft.body["messages"]
    if fitted == messages:
        return False
    messages[:] = fitted
    draft.turn.after_results = fitted[-1]["role"] == "tool"
    return True
