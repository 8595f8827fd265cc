"""Moving, merging, splitting and retyping messages for a template that mishandles their shape.

No text is lost, and no user turn begins inside a tool loop, where most templates would drop the loop's
reasoning. A turn is fitted by what it holds itself, so each prompt extends the one before it.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from itertools import filterfalse, pairwise, takewhile, zip_longest
from typing import Any

from proxy.formats.writing import PastCall, write_calls
from proxy.rewrites.draft import Draft
from proxy.rewrites.history import INSTRUCTION_ROLES, calls_of, is_text, reasoning_of, text_of, turns
from proxy.rewrites.messages import as_parts, join_contents
from proxy.wire import jsonio
from proxy.wire.fields import assign
from proxy.wire.jsonio import JsonObject

# What stands before text that goes out under another role than its own.
RESULT_LABEL, _SYSTEM_LABEL, _USER_LABEL = "[Tool result]", "[System message]", "[User message]"
_REPLY_LABEL, _REPORT_LABEL = "[Assistant message]", "[Note]"

_NO_ID = object()  # such a result takes the first call that has no other
_REASONING = ("reasoning_content", "reasoning")
_SAID = ("content", "tool_calls", "function_call", *_REASONING, "refusal", "audio")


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


def result_order(draft: Draft) -> bool:
    """Agents return parallel results as they finish, and most templates pair them with calls by position."""
    if not draft.history.has_unordered_results or _prints_ids(draft):
        return False
    fitted = []
    for replies, rest in turns(draft.body["messages"]):
        ids = [call.get("id") for call in calls_of(replies)]
        is_plain = [each.get("tool_call_id") for each in rest] == ids
        is_due = not is_plain and _results(paired := _paired(draft, replies, rest)) != _results(rest)
        fitted += paired if is_due else replies + rest
    return _replace(draft, fitted)


def _prints_ids(draft: Draft) -> bool:
    """Kimi's template names the call above each result, so the order in which they came is right."""
    return draft.target.family.call_ids == "kimi"


def split_results(draft: Draft) -> bool:
    """A result moves up to its call, unless the model has replied in between."""
    faults = draft.target.family.mishandles
    always = "split-results" in faults or "parallel-calls" in faults
    if not (draft.history.has_stray_results and (always or _mishandles_loop_system(draft))):
        return False
    fitted = []
    for replies, rest in turns(draft.body["messages"]):
        is_due = always or any(map(_instructs, rest))
        fitted += _paired(draft, replies, rest) if is_due else replies + rest
    return _replace(draft, fitted)


def _paired(draft: Draft, replies: list[JsonObject], rest: list[JsonObject]) -> list[JsonObject]:
    """Each reply with its results in the order of its calls, and then whatever else followed.

    calls a, b, c; results c, a    ->    a, a note that b has no result, c
    """
    by_id: dict[object, deque[JsonObject]] = defaultdict(deque)
    ids = {call.get("id") for call in calls_of(replies)}
    for result in _results(rest):
        call_id = result.get("tool_call_id")
        by_id[call_id if call_id or call_id in ids else _NO_ID].append(result)
    paired: list[JsonObject] = []
    answered = 0  # the place of the last reply that has a result
    for reply in replies:
        place = len(paired)
        paired.append(reply)
        skipped: list[JsonObject] = []
        for call in calls_of([reply]):
            if found := by_id.get(call.get("id")) or by_id.get(_NO_ID):
                paired += [*(_no_result(draft, each) for each in skipped), found.popleft()]
                skipped, answered = [], place
            elif not _prints_ids(draft):
                skipped.append(call)
    if len(paired) > len(replies) and paired[-1]["role"] == "assistant":
        # Left behind the results, they might end the history, and engines take that for a prefill.
        joining = [message for message in paired[answered:] if message["role"] == "assistant"]
        paired[answered:] = [_one_reply(draft, joining), *_results(paired[answered:])]
    placed = set(map(id, paired))
    return paired + [message for message in rest if id(message) not in placed]


def _one_reply(draft: Draft, replies: list[JsonObject]) -> JsonObject:
    reply = {key: value for key, value in replies[0].items() if key not in _REASONING}
    reply["content"] = _joined([each.get("content") for each in replies])
    reply["tool_calls"] = [call for each in replies for call in each.get("tool_calls") or ()]
    if reasoning := "".join(map(reasoning_of, replies)):
        reply["reasoning_content"] = reasoning
        draft.history.with_reasoning.append(reply)
    return reply


def _results(messages: list[JsonObject]) -> list[JsonObject]:
    return [message for message in messages if message["role"] == "tool"]


def _no_result(draft: Draft, call: JsonObject) -> JsonObject:
    """It keeps the next result from being read as this call's."""
    result = {"role": "tool", "tool_call_id": call.get("id"), "content": "[No result]"}
    if draft.target.family.names_tool_results:
        result["name"] = call["function"]["name"]
    draft.history.results.append((result, call))
    draft.history.has_stray_results = True  # it may have taken the last place behind the calls
    return result


def after_results(draft: Draft) -> bool:
    """What the other APIs have and Chat has no place for: images in a result, and reports such as a summary.

    A user turn would cost the tool loop its reasoning. So a report joins the result before it, and images
    stay in theirs if the template is known to print them there. If not, they follow the last result.
    """
    if draft.reports is None:
        return False
    dialect = draft.target.dialect
    is_taken = dialect.takes_result_images or not dialect.renders_prompt
    may_stay = is_taken and draft.target.family.prints_result_images
    moved = bool(draft.history.part_lists) and not may_stay and _move_result_images(draft)
    reports = set(map(id, draft.reports))
    return (bool(reports) and _join_results(draft, lambda each: id(each) in reports, _REPORT_LABEL)) or moved


def _move_result_images(draft: Draft) -> bool:
    fitted: list[JsonObject] = []
    images: list[JsonObject] = []  # of the latest run of results
    changed = False
    for message in draft.body["messages"]:
        content = message["content"]
        if message["role"] == "tool" and type(content) is list:
            images += filterfalse(is_text, content)
            message["content"], changed = "\n\n".join(part["text"] for part in filter(is_text, content)), True
        elif images and message["role"] == "user":
            message["content"], images = images + (as_parts(content) if content else []), []
        elif images and message["role"] != "tool":
            fitted.append({"role": "user", "content": images})
            images = []
        fitted.append(message)
    return _replace(draft, [*fitted, {"role": "user", "content": images}] if images else fitted) or changed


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
        if is_due and all(map(is_text, parts)):
            message["content"], changed = "\n".join(part["text"] for part in parts), True
    return changed


def late_system(draft: Draft) -> bool:
    """It keeps its role, or else joins the result before it, or else becomes the user's.

    It never moves to the front, which would change the prefix. Many templates skip the developer role.
    """
    faults, messages = draft.target.family.mishandles, draft.body["messages"]
    takes_none = "system" in faults
    if not (takes_none or draft.history.has_late_system):
        return False
    avoids_loop = _mishandles_loop_system(draft)
    changed = avoids_loop and "results" not in faults and _join_results(draft, _instructs, _SYSTEM_LABEL)
    role = "user" if takes_none or "late-system" in faults else "system"
    for index in range(0 if takes_none else 1, len(messages)):
        if _instructs(message := messages[index]):
            in_loop = avoids_loop and index and messages[index - 1]["role"] == "tool"
            changed |= assign(message, "role", "user" if in_loop else role)
    return changed


def _instructs(message: JsonObject) -> bool:
    return message["role"] in INSTRUCTION_ROLES and not message.get("tools")


def _mishandles_loop_system(draft: Draft) -> bool:
    return not {"system", "late-system", "loop-system"}.isdisjoint(draft.target.family.mishandles)


def _join_results(draft: Draft, is_due: Callable[[JsonObject], bool], label: str) -> bool:
    """Each such message that follows a result becomes labelled text at its end. Media cannot."""
    runs: list[tuple[JsonObject, list[str]]] = []  # a message, and the texts that join it
    for message in draft.body["messages"]:
        content = message.get("content")
        follows = runs and runs[-1][0]["role"] == "tool" and is_due(message)
        if not follows or (type(content) is list and not all(map(is_text, content))):
            runs.append((message, []))
        elif text := "\n\n".join(part["text"] for part in content) if type(content) is list else content:
            runs[-1][1].append(f"{label}\n{text}")
    for message, texts in runs:
        if texts:
            message["content"] = _joined([message.get("content"), *texts])
    return _replace(draft, [message for message, _ in runs])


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
    """A result that follows no call joins the one before it, or becomes the user's, under a label.

    For a template that prints no results, each becomes the user's.
    """
    faults, messages = draft.target.family.mishandles, draft.body["messages"]
    takes_none = "results" in faults
    if not (takes_none or (draft.history.has_stray_results and "lone-result" in faults)):
        return False
    lone, room = set(), 0
    for message in messages:
        if message["role"] != "tool":
            room = len(message.get("tool_calls") or ()) if message["role"] == "assistant" else 0
        elif room and not takes_none:
            room -= 1
        else:
            lone.add(id(message))
            message["role"] = "user"
    _join_results(draft, lambda message: id(message) in lone, RESULT_LABEL)
    for message in messages:
        if id(message) in lone:
            said = _labelled(RESULT_LABEL, message.get("content"))
            message.clear()
            message.update(role="user", content=said)
    draft.turn.after_results &= not lone or messages[-1]["role"] == "tool"
    return bool(lone)


def user_after_result(draft: Draft) -> bool:
    """Its text joins the result. Results cannot hold media, so an empty reply goes before that.

    Such a template also refuses a user who interrupts calls before they have any result.
    """
    if "user-after-result" not in draft.target.family.mishandles:
        return False
    answered = draft.body["messages"][:1]
    for before, message in pairwise(draft.body["messages"]):
        if message["role"] == "user" and before["role"] == "assistant":
            answered += (_no_result(draft, call) for call in calls_of([before]))
        answered.append(message)
    _replace(draft, answered)
    joined = _join_results(draft, lambda message: message["role"] == "user", _USER_LABEL)
    fitted: list[JsonObject] = []
    for message in draft.body["messages"]:
        if message["role"] == "user" and fitted and fitted[-1]["role"] == "tool":
            fitted.append({"role": "assistant", "content": ""})
        fitted.append(message)
    return _replace(draft, fitted) or joined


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
        if role == "tool" or (role == "assistant" and (must_lead or message.get("tool_calls"))):
            break
    while start < len(messages) and messages[start]["role"] in INSTRUCTION_ROLES:
        start += 1
    return _replace(draft, [*messages[:start], {"role": "user", "content": ""}, *messages[start:]])


def repeated_roles(draft: Draft) -> bool:
    """Neighbours of one role merge, for a template that wants the roles to alternate."""
    return "repeated-role" in draft.target.family.mishandles and _merge(draft, ("user", "assistant"))


def plain_replies(draft: Draft) -> bool:
    """DeepSeek V3.2's encoder refuses a reply with neither reasoning nor calls, unless the user's is next.

    It merges into the reply that follows it. Where it cannot, it gets a blank line of reasoning.
    Mistral refuses a reply with no text, so that gets a space.
    """
    faults = draft.target.family.mishandles
    needs_reasoning, needs_text = "plain-reply" in faults, "empty-reply" in faults
    if not (needs_reasoning or needs_text):
        return False
    changed = needs_reasoning and _merge(draft, ("assistant",))
    for message, following in pairwise(draft.body["messages"]):
        if message["role"] != "assistant" or message.get("tool_calls"):
            continue
        if needs_text and not message.get("content"):
            message["content"], changed = " ", True
        if needs_reasoning and following["role"] != "user" and not any(map(message.get, _REASONING)):
            message["reasoning_content"], changed = "\n", True
            draft.history.with_reasoning.append(message)
    return changed


def split_calls(draft: Draft) -> bool:
    """A reply's text, or each of its calls, gets a message of its own, where the template prints only one.

    If it prints no text in a tool loop at all, the text goes before that of the first result.
    """
    faults = draft.target.family.mishandles
    text_in_result, calls_apart = "loop-text" in faults, "parallel-calls" in faults
    text_apart = text_in_result or "text-beside-calls" in faults
    if not (text_apart or calls_apart):
        return False
    blocks: list[tuple[JsonObject, list[JsonObject]]] = []  # a message, and the results behind it
    for message in draft.body["messages"]:
        if message["role"] == "tool" and blocks:
            blocks[-1][1].append(message)
        else:
            blocks.append((message, []))
    fitted, changed = [], False
    for message, results in blocks:
        calls = calls_of([message]) if message["role"] == "assistant" else []
        if calls and len(calls) == len(message["tool_calls"]):
            if text_apart and text_of(message).strip():
                if text_in_result:
                    results = results or [_no_result(draft, calls[0])]
                    returned = _labelled(RESULT_LABEL, results[0].get("content"))
                    results[0]["content"] = _joined([_labelled(_REPLY_LABEL, text_of(message)), returned])
                else:
                    fitted.append({"role": "assistant", "content": message["content"]})
                changed = True
                message["content"] = ""
            if calls_apart and len(calls) > 1:
                for call, result in zip_longest(calls, results[: len(calls)]):
                    message["tool_calls"] = [call]
                    fitted += [message, result or _no_result(draft, call)]
                    message = {"role": "assistant", "content": ""}
                fitted += results[len(calls) :]
                continue
        fitted += [message, *results]
    return _replace(draft, fitted) or changed


def _merge(draft: Draft, roles: tuple[str, ...]) -> bool:
    messages = draft.body["messages"]
    continued = messages[-1] if messages and draft.body.get("continue_final_message") else None
    runs: list[list[JsonObject]] = []  # each merges into its last message
    for message in messages:
        role = message["role"]
        repeats = runs and runs[-1][-1]["role"] == role and role in roles
        if repeats and message is not continued and not any(map(runs[-1][-1].get, (*_SAID[1:], "tools"))):
            runs[-1].append(message)
        else:
            runs.append([message])
    for run in runs:
        if len(run) > 1:
            run[-1]["content"] = _joined([message.get("content") for message in run])
    return _replace(draft, [run[-1] for run in runs])


def _labelled(label: str, content: Any) -> str | list[Any]:
    if content and type(content) is list:
        return join_contents([label, content])
    return f"{label}\n{content or ''}"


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
