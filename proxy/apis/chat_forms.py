"""Writes a Chat reply's calls in the form that the request used: `function_call`, or custom calls."""

from proxy.apis.custom_input import whole_input
from proxy.rewrites.tool_forms import ReplyForms
from proxy.wire.events import Finish
from proxy.wire.frames import Part, call_entries
from proxy.wire.jsonio import JsonObject


class CallForms:
    def __init__(self, forms: ReplyForms) -> None:
        self._forms = forms
        # The arguments of each custom call, by choice and call index. They wait for the choice's end,
        # since only whole JSON shows what the input is, and Chat cannot take a piece back.
        self._held: dict[int, dict[int, list[str]]] = {}

    def patch(self, part: Part, streamed: bool) -> bool:
        """For a part whose repairs are written. Says whether it changed."""
        message = part.message
        entries = list(call_entries(message)) if message.get("tool_calls") else []
        if self._forms.legacy:
            return self._as_function_call(part, entries, streamed)
        held = self._held.setdefault(part.index, {})
        kept = [entry for at, entry in enumerate(entries) if self._hold(entry, at, held)]
        if not held:
            return False
        if not streamed or (part.fixed and type(part.fixed[-1]) is Finish):
            self._release(kept, self._held.pop(part.index), streamed)
        elif not entries:
            return False
        if kept:
            message["tool_calls"] = kept
            part.choice["delta" if streamed else "message"] = message
        else:
            del message["tool_calls"]
        return True

    def _as_function_call(self, part: Part, entries: list[JsonObject], streamed: bool) -> bool:
        ends_in_call = part.choice.get("finish_reason") == "tool_calls"
        if ends_in_call:
            part.choice["finish_reason"] = "function_call"
        if entries:
            del part.message["tool_calls"]
        first = [entry for entry in entries if not entry.get("index")] if streamed else entries[:1]
        if pieces := [_function(entry) for entry in first]:
            name = {"name": pieces[0]["name"]} if pieces[0].get("name") else {}
            part.message["function_call"] = name | {"arguments": "".join(map(_arguments, pieces))}
        return ends_in_call or bool(entries)

    def _hold(self, entry: JsonObject, position: int, held: dict[int, list[str]]) -> bool:
        """Whether the entry still has something to say."""
        function = _function(entry)
        index = entry["index"] if type(entry.get("index")) is int else position
        name = function.get("name")
        if index in held:
            held[index].append(_arguments(function))
            return False
        if isinstance(name, str) and name in self._forms.custom_tools:
            held[index] = [_arguments(function)]
            del entry["function"]
            entry |= {"index": index, "type": "custom", "custom": {"name": name, "input": ""}}
        return True

    def _release(self, entries: list[JsonObject], held: dict[int, list[str]], streamed: bool) -> None:
        begun_here = {entry["index"]: entry for entry in entries if entry.get("type") == "custom"}
        for index, arguments in held.items():
            entry = begun_here.get(index)
            if entry is None:
                entry = {"index": index, "custom": {}}
                entries.append(entry)
            entry["custom"]["input"] = whole_input("".join(arguments))
            if not streamed:
                del entry["index"]


def _function(entry: JsonObject) -> JsonObject:
    function = entry.get("function")
    return function if isinstance(function, dict) else {}


def _arguments(function: JsonObject) -> str:
    arguments = function.get("arguments")
    return arguments if isinstance(arguments, str) else ""
