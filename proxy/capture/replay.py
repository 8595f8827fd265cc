"""A saved reply through the real relay and fixers, with no sockets."""

import copy
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, get_args

from proxy.apis.base import Api
from proxy.apis.chat import CHAT, ChatEncoder
from proxy.apis.routes import APIS
from proxy.capture import entries
from proxy.capture.answers import Answer, documents, is_stream, json_object, read_answers
from proxy.capture.as_chat import as_chat
from proxy.capture.saved import UnreadableError
from proxy.catalog.dialects import DIALECTS, GENERIC
from proxy.catalog.family import Family
from proxy.catalog.profiles import load_profiles
from proxy.catalog.target import Target
from proxy.config import Config
from proxy.config.schema import settings_of
from proxy.config.sources import offline_config
from proxy.relay.intake import ReplyReader, open_reply
from proxy.request.changes import NO_CHANGES
from proxy.request.options import Fault
from proxy.request.record import Record
from proxy.request.turn import SPELLED_BRACKET
from proxy.rewrites.draft import Draft
from proxy.wire import jsonio, sse
from proxy.wire.jsonio import JsonObject
from proxy.wire.operator_input import SettingsError

_ANY_MESSAGES = [{"role": "user", "content": "Go."}]
_TOOL_NAME = re.compile(r'(?:"name":\s*"|functions\.|<function=)([\w-]+)')


class _OrderedRepairs(Counter[tuple[str, str]]):
    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __setitem__(self, key: tuple[str, str], count: int) -> None:
        self.names += [".".join(key)] * (count - self[key])
        super().__setitem__(key, count)


@dataclass(frozen=True)
class Outcome:
    answers: dict[int, Answer]
    repairs: list[str]  # "fixer.kind", in the order in which they were made


@dataclass(frozen=True)
class Rerun:
    """All that decides how a reply is repaired."""

    request: JsonObject
    reply: bytes  # the engine's: Chat chunks, or a whole Chat reply
    target: Target
    config: Config
    api: Api = CHAT  # the request's
    turn: JsonObject = field(default_factory=dict)  # what the transport knew
    header_id: str | None = None

    @cached_property
    def draft(self) -> Draft:
        draft, _ = self.api.begin(
            copy.deepcopy(self.request), self.header_id, self.target, self.config, NO_CHANGES
        )
        return replace(draft, turn=replace(draft.turn, **self.turn))

    @cached_property
    def raw(self) -> dict[int, Answer]:
        """What the model wrote, without the sign that a gRPC transport puts on spelled markers."""
        marked = self.turn.get("marks_spelled_brackets")
        return read_answers(self.reply.replace(SPELLED_BRACKET.encode(), b"<") if marked else self.reply)

    @cached_property
    def outcome(self) -> Outcome:
        return self.run()

    def run(self, without: tuple[str, ...] = ()) -> Outcome:
        """Raises ApiError when the request would be refused, or the reply is an error."""
        config = replace(self.config, disable_fixer=(*self.config.disable_fixer, *without))
        repairs = _OrderedRepairs()
        record = Record(self.api.name, "", "replay", repairs=repairs)
        # Every API encodes the same events, so Chat's encoding shows the repairs of all.
        api = self.api if self.api.native else CHAT
        draft = replace(self.draft, options=config)
        reply = open_reply(api, draft, ChatEncoder(draft, record), config, record)
        reader = ReplyReader(reply, stream=is_stream(self.reply))
        reader.head(200, content_type="")
        out = reader.feed(self.reply) + reader.end()
        return Outcome(read_answers(out), repairs.names)


@dataclass(frozen=True)
class Given:
    """What the user says about a reply. It wins over what a capture says."""

    settings: Mapping[str, Any]
    request: JsonObject | None = None
    thinking: bool | None = None


def from_entry(entry: JsonObject, given: Given) -> Rerun:
    """Raises UnreadableError when the entry has no reply to repair."""
    with _reading():
        if entry["engine_status"] == 200 and not entry["target"]:
            raise UnreadableError("it was passed on unread")
        reply = engine_reply(entry)
        if not read_answers(reply):
            raise UnreadableError("the engine sent no output")
        return _from_entry(entry, given, reply)


def request_of(entry: JsonObject, given: Given) -> Rerun:
    """For its rewrites alone, so it needs no reply. Raises UnreadableError."""
    with _reading():
        header_id = entry["request_id"] if "request_id" in entry["rewrites"] else None
        return replace(_from_entry(entry, given, b""), header_id=header_id)


def engine_reply(entry: JsonObject) -> bytes:
    """In Chat's shape. Raises ValueError."""
    reply = entries.bytes_of(entry["from_engine"]) if entry["engine_status"] == 200 else b""
    return as_chat(entry["api"], reply, literal=False) if entry.get("observed") else reply


def sent_answers(entry: JsonObject) -> dict[int, Answer] | None:
    """What the client got, if the entry has all of it as Chat, and repairs alone made it."""
    sent = entry.get("to_client")
    partial = entry.get("client_left") or entry["from_engine"].get("cut")
    recovered = any(attempt.get("outcome") in get_args(Fault) for attempt in entry.get("attempts") or ())
    if entry["api"] != "chat" or partial or recovered or not isinstance(sent, dict) or sent.get("cut"):
        return None
    return read_answers(entries.bytes_of(sent)) or None


def from_text(text: str, finish_reason: str, given: Given, notes: list[str]) -> Rerun:
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
    return from_reply(sse.encode(jsonio.dumps({"choices": [choice]})), given, notes)


def from_reply(reply: bytes, given: Given, notes: list[str]) -> Rerun:
    """A reply alone says little about its request, so `notes` gets each assumption."""
    config = offline_config(given.settings)
    answers = read_answers(reply).values()
    names = [doc.get("model") for doc in (given.request or {}, *documents(reply)[:1])]
    found = load_profiles(config.profile_file).detect(
        [name for name in names if type(name) is str], None, None
    )
    family = _family(config, found[0].name if found else "generic")
    if config.profile == "auto" and not found:
        notes.append("the model's family is not known, so its markup is not parsed; set --profile")
    splits, parses = any(each.reasoning for each in answers), any(each.calls for each in answers)
    target = _with_parsers(Target(GENERIC, family, None, splits, parses), config)
    rerun = Rerun(
        _request({"messages": _ANY_MESSAGES, **(given.request or {})}, given), reply, target, config
    )
    if given.request is None and (called := _called_tools(rerun)):
        notes.append("with no --request, each tool that is called counts as offered, and no type is coerced")
        return _offering(rerun, called)
    return rerun


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError):
        raise UnreadableError("its capture line lacks a key, or has a value of the wrong kind") from None


def _from_entry(entry: JsonObject, given: Given, reply: bytes) -> Rerun:
    known = entry["target"]
    request = given.request or json_object(entries.bytes_of(entry["request"]))
    if request is None:
        raise UnreadableError("its request is cut, or is not a JSON object")
    api = next((api for api in APIS.values() if api.name == entry["api"]), None)
    if api is None:
        raise UnreadableError("this tokenmend does not know its API")
    config = offline_config({**_captured_settings(entry["settings"]), **given.settings})
    target = Target(
        DIALECTS.get(known["engine"], GENERIC),
        _captured_family(config, known),
        model=known.get("model"),
        splits_reasoning=known["splits_reasoning"],
        parses_calls=known["parses_calls"],
        eos_ids=tuple(known.get("eos_ids", ())),
        unreadable_media=set(known.get("unreadable_media", ())),
    )
    turn = {key: value for key, value in (entry["turn"] or {}).items() if key in entries.TURN_FIELDS}
    if config.engine_parsers != "auto":
        turn = {key: value for key, value in turn.items() if not key.startswith("engine_")}
    if given.thinking is not None:
        turn |= {"prompt_tail": None, "thinking": given.thinking}
    return Rerun(_request(request, given), reply, _with_parsers(target, config), config, api, turn)


def _captured_settings(captured: JsonObject) -> dict[str, Any]:
    settings = settings_of(Config)
    return {
        name: settings[name].parse([str(item) for item in (value if isinstance(value, list) else [value])])
        for name, value in captured.items()
        if name in entries.SETTINGS and value != []
    }


def _captured_family(config: Config, known: JsonObject) -> Family:
    if config.profile != "auto" or not known.get("learned"):
        return _family(config, known["profile"])
    try:
        return load_profiles(config.profile_file).learned(known["learned"])
    except SettingsError as error:
        raise UnreadableError(str(error)) from None


def _family(config: Config, otherwise: str) -> Family:
    name = otherwise if config.profile == "auto" else config.profile
    families = load_profiles(config.profile_file).families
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
