"""A saved reply through the real relay, fixers and rules for attempts, with no sockets."""

import copy
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, get_args

from proxy.apis.base import Api
from proxy.apis.chat import CHAT, ChatEncoder
from proxy.apis.routes import APIS
from proxy.attempts.refusals import Refusal
from proxy.attempts.rules import Attempts
from proxy.capture import entries
from proxy.capture.answers import Answer, documents, is_stream, json_object, read_answers
from proxy.capture.as_chat import as_chat
from proxy.capture.delivery import client_answers
from proxy.capture.saved import UnreadableError
from proxy.catalog.dialects import DIALECTS, GENERIC, Accepted, Dialect
from proxy.catalog.family import Family
from proxy.catalog.request_fields import Fields
from proxy.catalog.target import Target
from proxy.config import SETTINGS, Config
from proxy.config.sources import offline_config
from proxy.events import Finish
from proxy.relay.intake import ReplyReader, take_in
from proxy.relay.output import Output
from proxy.relay.reply import Reply
from proxy.request.options import Fault
from proxy.request.recall import NotReadyError, Recall, Values
from proxy.request.record import Attempt, Record
from proxy.request.turn import SPELLED_BRACKET
from proxy.request.written import Call
from proxy.rewrites.draft import Draft
from proxy.wire import jsonio
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject
from proxy.wire.operator_input import SettingsError

_ANY_MESSAGES = [{"role": "user", "content": "Go."}]
_THINKING_BLOCK = re.compile(rb'"type":\s*"thinking"')
_TOOL_NAME = re.compile(r'(?:"name":\s*"|functions\.|<function=)([\w-]+)')


class _OrderedRepairs(Counter[tuple[str, str]]):
    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __setitem__(self, key: tuple[str, str], count: int) -> None:
        self.names += [".".join(key)] * (count - self[key])
        super().__setitem__(key, count)


class _Unchecked(Output):
    """Leaves each ending as the fixers gave it."""

    def checked(self, finish: Finish) -> Finish:
        return finish


class Answered(NamedTuple):
    """What the engine made of one attempt."""

    status: int
    body: bytes
    turn: JsonObject  # what the transport knew


class SeenCall(NamedTuple):
    choice: int
    number: int
    written: Call  # as the model first wrote it
    final: Call  # after any second try


@dataclass
class Result:
    """What the client would get."""

    answers: dict[int, Answer] = field(default_factory=dict)  # as its API spells them
    repairs: list[str] = field(default_factory=list)  # "fixer.kind", in the order in which they were made
    error: ApiError | None = None
    unanswered: str | None = None  # the cause of a second try for which there is no saved reply
    calls: list[SeenCall] = field(default_factory=list)


@dataclass(frozen=True)
class Rerun:
    """All that decides how a reply is repaired."""

    request: JsonObject
    reply: bytes  # the engine's, that began the client's: Chat chunks, or a whole Chat reply
    target: Target
    config: Config
    api: Api = CHAT  # the request's
    turn: JsonObject = field(default_factory=dict)  # what the transport knew
    header_id: str | None = None
    attempts: tuple[Answered, ...] = ()  # all of them, if there were several
    recalled: list[Values] | None = None  # None if there was no store

    @cached_property
    def draft(self) -> Draft:
        return self._take_in(Record(self.api.name, "", "replay"), Attempts(), self.turn)[0]

    @cached_property
    def raw(self) -> dict[int, Answer]:
        """What the model wrote, without the sign that a gRPC transport puts on spelled markers."""
        marked = self.turn.get("marks_spelled_brackets")
        return read_answers(self.reply.replace(SPELLED_BRACKET.encode(), b"<") if marked else self.reply)

    def run(self, without: tuple[str, ...] = (), holds_calls: bool = True) -> Result:
        """The fixers alone, on `reply`. Raises ApiError if the request is refused, or that is an error."""
        config = replace(self.config, disable_fixer=(*self.config.disable_fixer, *without))
        repairs = _OrderedRepairs()
        record = Record(self.api.name, "", "replay", repairs=repairs)
        # Every API encodes the same events, so Chat's encoding shows the repairs of all.
        api = self.api if self.api.native else CHAT
        draft = replace(self.draft, options=config, turn=replace(self.draft.turn))
        reply = Reply(api, draft, _Unchecked(ChatEncoder(draft, record), record, api.native), config, record)
        draft.turn.holds_calls = holds_calls
        reader = ReplyReader(reply, stream=True)  # which keeps what came before an error
        reader.head(200, _content_type(self.reply))
        out = reader.feed(self.reply) + reader.end()
        return Result(read_answers(out), repairs.names)

    def play(self) -> Result:
        """The whole request, with the saved replies as the engine."""
        repairs = _OrderedRepairs()
        record, result = Record(self.api.name, "", "replay", repairs=repairs), Result(repairs=repairs.names)
        sent: list[bytes] = []
        try:
            self._make_attempts(record, result, sent)
        except ApiError as error:
            result.error = error
        if record.stream or not result.error:
            result.answers = client_answers(self.api.name, b"".join(sent))
        return result

    def _make_attempts(self, record: Record, result: Result, sent: list[bytes]) -> None:
        attempts = Attempts()
        for answered in self.attempts or (Answered(200, self.reply, self.turn),):
            record.attempts.append(Attempt(attempts.cause, 0))
            try:
                draft, reply = self._take_in(record, attempts, answered.turn)
            except ApiError:
                if attempts.output is None:
                    raise
                break
            attempts.begin(self.api, draft, reply, record)
            out = _read(reply, record.stream, answered)
            if not draft.turn.mends_calls:
                result.calls += _calls_of(reply)
            attempts.end()
            result.error, result.unanswered = None if attempts.withheld else reply.error, None
            if reply.error and not reply.began:
                attempts.refusal = Refusal(reply.error, answered.status, draft)
                attempts.go_on()
                continue  # even with no rule: what the engine had taught the proxy may be why it asked again
            sent.append(out)
            if not attempts.go_on():
                break
            result.unanswered = attempts.cause
        if recovery := attempts.withheld:
            sent.append(recovery.conclude())
            result.error = recovery.output.error

    def _take_in(self, record: Record, attempts: Attempts, turn: JsonObject) -> tuple[Draft, Reply]:
        raw, taken = jsonio.dumps(self.request), None
        changes, output = replace(attempts.changes, recall=self._recall()), attempts.output
        while taken is None:
            with suppress(NotReadyError):  # it asks for a thread once much has been found
                taken = take_in(
                    raw, self.header_id, self.api, self.target, self.config, record, changes, output
                )
        draft, _, reply = taken
        for name, value in turn.items():
            setattr(draft.turn, name, value)
        return draft, reply

    def _recall(self) -> Recall | None:
        """A store that answers each look-up as the captured one did."""
        if self.recalled is None:
            return None
        found = iter(self.recalled)
        return Recall(
            bytes, lambda keys: [*next(found, ()), *[None] * len(keys)][: len(keys)], 0, sys.maxsize
        )


def _content_type(body: bytes) -> str:
    return "text/event-stream" if is_stream(body) else "application/json"


def _read(reply: Reply, stream: bool, answered: Answered) -> bytes:
    reader = ReplyReader(reply, stream)
    reader.head(answered.status, _content_type(answered.body))
    out = reader.feed(answered.body)
    try:
        return out if reply.ended else out + reader.end()
    except ApiError as error:
        return out + reply.close(error)


def _calls_of(reply: Reply) -> list[SeenCall]:
    return [
        SeenCall(choice, number, copy.copy(call), call)
        for choice, calls in reply.calls.items()
        for number, call in enumerate(calls, 1)
    ]


@dataclass(frozen=True)
class Given:
    """What the user says about a reply. It wins over what a capture says."""

    settings: Mapping[str, Any]
    request: JsonObject | None = None
    thinking: bool | None = None


def from_entry(entry: JsonObject, given: Given) -> Rerun:
    """Raises UnreadableError when the entry has no reply to repair."""
    with reading():
        if entry["engine_status"] == 200 and not entry["target"]:
            raise UnreadableError("it was passed on unread")
        reply = engine_reply(entry)
        if not read_answers(reply):
            raise UnreadableError("the engine sent no output")
        return _from_entry(entry, given, reply)


def request_of(entry: JsonObject, given: Given) -> Rerun:
    """For its rewrites alone, so it needs no reply. Raises UnreadableError."""
    with reading():
        header_id = entry["request_id"] if "request_id" in entry["rewrites"] else None
        return replace(_from_entry(entry, given, b""), header_id=header_id)


def engine_reply(entry: JsonObject) -> bytes:
    """In Chat's shape. Raises ValueError."""
    reply = entries.bytes_of(entry["from_engine"]) if entry["engine_status"] == 200 else b""
    return as_chat(entry["api"], reply, literal=False) if entry.get("observed") else reply


def differs(entry: JsonObject, result: Result) -> bool:
    """From what the client got, apart from random ids. Raises UnreadableError if that is not known."""
    with reading():
        replies = [each["from_engine"] for each in (entry, *entry.get("attempts", ()))]
        if entry["client_left"]:
            raise UnreadableError("its client left before the end")
        # That may be why it is now refused.
        was_cut = result.error and (entry["request"]["cut"] or (entry.get("recalled") or {}).get("cut"))
        if was_cut or any(body["cut"] and body["text"] for body in (entry["to_client"], *replies)):
            raise UnreadableError("the capture has only a part of it")
        got = client_answers(entry["api"], entries.bytes_of(entry["to_client"]))
    then, now = ([answer.without_ids() for answer in side.values()] for side in (got, result.answers))
    return then != now or bool(entry.get("error")) != bool(result.error) or bool(result.unanswered)


def from_reply(reply: bytes, given: Given, notes: list[str]) -> Rerun:
    """A reply alone says little about its request, so `notes` gets each assumption."""
    config = offline_config(given.settings)
    answers = read_answers(reply).values()
    names = [doc.get("model") for doc in (given.request or {}, *documents(reply)[:1])]
    found = config.profiles.detect([name for name in names if type(name) is str], None, None)
    family = _family(config, found[0].name if found else "generic")
    if config.profile == "auto" and not found:
        notes.append("the model's family is not known, so its markup is not parsed; set --profile")
    splits, parses = any(each.reasoning for each in answers), any(each.calls for each in answers)
    target = _with_parsers(Target(GENERIC, family, None, splits, parses), config)
    request = {"messages": _ANY_MESSAGES, **(given.request or {}), "stream": True}
    rerun = Rerun(_request(request, given), reply, target, config)
    if given.request is None and (called := _called_tools(rerun)):
        notes.append("with no --request, each tool that is called counts as offered, and no type is coerced")
        return _offering(rerun, called)
    return rerun


@contextmanager
def reading(what: str = "its capture line") -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError):
        raise UnreadableError(f"{what} lacks a key, or has a value of the wrong kind") from None


def _from_entry(entry: JsonObject, given: Given, reply: bytes) -> Rerun:
    known = entry["target"]
    request = given.request or json_object(entries.bytes_of(entry["request"]))
    if request is None:
        raise UnreadableError("its request is cut, or is not a JSON object")
    api = next((api for api in APIS.values() if api.name == entry["api"]), None)
    if api is None:
        raise UnreadableError("this tokenmend does not know its API")
    settings = _captured_settings(_defaults_then(entry) | entry["settings"])
    config = offline_config(
        settings | dict(given.settings) | ({"recover": ()} if entry.get("observed") else {})
    )
    target = Target(
        _captured_dialect(known),
        _captured_family(config, known),
        model=known.get("model"),
        splits_reasoning=known["splits_reasoning"],
        parses_calls=known["parses_calls"],
        eos_ids=tuple(known.get("eos_ids", ())),
        lacks_call_reader=known.get("lacks_call_reader", False) and config.profile == "auto",
        context_length=known.get("context_length"),
        learned=known.get("learned") if config.profile == "auto" else None,
        unreadable_media=set(known.get("unreadable_media", ())),
    )
    attempts = tuple(
        Answered(
            each["engine_status"] or 502,
            entries.bytes_of(each["from_engine"]),
            _turn(each.get("turn") or _turn_then(entry, each), config, given),
        )
        for each in entry.get("attempts", ())
    )
    turn = _turn(entry["turn"] or {}, config, given)
    target = _with_parsers(target, config)
    return Rerun(_request(request, given), reply, target, config, api, turn, None, attempts, _recalled(entry))


def _recalled(entry: JsonObject) -> list[Values] | None:
    if not (recalled := entry.get("recalled")):
        return None
    return [
        [None if text is None else text.encode("utf-8", "surrogateescape") for text in values]
        for values in recalled["values"]
    ]


def _turn(captured: JsonObject, config: Config, given: Given) -> JsonObject:
    turn = {key: value for key, value in captured.items() if key in entries.TURN_FIELDS}
    if config.engine_parsers != "auto":
        turn = {key: value for key, value in turn.items() if not key.startswith("engine_")}
    return turn if given.thinking is None else turn | {"prompt_tail": None, "thinking": given.thinking}


def _turn_then(entry: JsonObject, attempt: JsonObject) -> JsonObject:
    """Early captures have only the first turn, and a second try's prompt ends elsewhere."""
    turn: JsonObject = entry["turn"] or {}
    return turn | {"prompt_tail": None} if attempt["cause"] in get_args(Fault) else turn


def _defaults_then(entry: JsonObject) -> JsonObject:
    """Early captures lack these settings. Each had its old default, unless the entry shows another."""
    faults = [each["outcome"] for each in entry.get("attempts", ()) if each["outcome"] in get_args(Fault)]
    shows_reasoning = _THINKING_BLOCK.search(entries.bytes_of(entry.get("to_client")))
    return {
        "recover": faults,
        "hosted_tools": "drop",
        "messages_reasoning": "always" if shows_reasoning else "asked",
    }


def _captured_settings(captured: JsonObject) -> dict[str, Any]:
    texts = {
        name: [str(item) for item in (value if isinstance(value, list) else [value])]
        for name, value in captured.items()
        if name in entries.SETTINGS and value is not None
    }
    return {name: SETTINGS[name].parse(text) if text else () for name, text in texts.items()}


def _captured_dialect(known: JsonObject) -> Dialect:
    own, types = known.get("dialect", {}), {each.name: str(each.type) for each in fields(Dialect)}
    changed = {name: _as_declared(value, types[name]) for name, value in own.items() if name in types}
    return replace(DIALECTS.get(known["engine"], GENERIC), **changed)


def _as_declared(value: Any, declared: str) -> Any:
    """JSON has only lists, so a field's type says what one was."""
    if not isinstance(value, list):
        return value
    for sets in (Accepted, Fields):
        if sets.__name__ in declared:
            return sets(*map(frozenset, value))
    return frozenset(value) if "frozenset" in declared else tuple(value)


def _captured_family(config: Config, known: JsonObject) -> Family:
    if config.profile != "auto" or not known.get("learned"):
        return _family(config, known["profile"])
    try:
        return config.profiles.learned(known["learned"])
    except SettingsError as error:
        raise UnreadableError(str(error)) from None


def _family(config: Config, otherwise: str) -> Family:
    name = otherwise if config.profile == "auto" else config.profile
    families = config.profiles.families
    if name not in families:
        raise UnreadableError(f"its profile {name!r} is not built in; give --profile-file or --profile")
    return families[name]


def _with_parsers(target: Target, config: Config) -> Target:
    on = config.engine_parsers == "on"
    return (
        target if config.engine_parsers == "auto" else replace(target, splits_reasoning=on, parses_calls=on)
    )


def _request(request: JsonObject, given: Given) -> JsonObject:
    if given.thinking is None:
        return request
    return {**request, "chat_template_kwargs": {"thinking": given.thinking}}


def _called_tools(rerun: Rerun) -> list[str]:
    """Markup is parsed only when some tool is offered, and bare JSON only when it names one."""
    text = "".join(answer.reasoning + answer.content for answer in rerun.raw.values())
    keeping = replace(rerun, config=replace(rerun.config, unknown_tools="keep"))
    answers = _offering(keeping, ["placeholder", *dict.fromkeys(_TOOL_NAME.findall(text))]).run().answers
    return list(dict.fromkeys(call.name for answer in answers.values() for call in answer.calls))


def _offering(rerun: Rerun, names: list[str]) -> Rerun:
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    return replace(rerun, request={**rerun.request, "tools": tools})
