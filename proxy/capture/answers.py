"""A Chat reply as a client puts it together, faults and all, from a stream or a whole body."""

from dataclasses import dataclass, field, replace

from proxy.wire import frames, jsonio, sse
from proxy.wire.events import CallFragment, Finish, Reasoning, Text
from proxy.wire.jsonio import JsonObject


@dataclass
class AnsweredCall:
    id: str = ""
    name: str = ""
    arguments: str = ""


@dataclass
class Answer:
    """One choice."""

    reasoning: str = ""
    content: str = ""
    calls: list[AnsweredCall] = field(default_factory=list)
    finish: str = ""

    def without_ids(self) -> "Answer":
        """New ids are random, so two runs are compared without them."""
        return replace(self, calls=[replace(call, id="") for call in self.calls])

    def labelled(self) -> dict[str, str]:
        """Every value, in reading order."""
        values = {"reasoning": self.reasoning, "content": self.content}
        for number, call in enumerate(self.calls, 1):
            suffix = f" {number}" if number > 1 else ""
            values |= {f"tool{suffix}": call.name, f"id{suffix}": call.id}
            values[f"arguments{suffix}"] = call.arguments
        return values | {"finish": self.finish}


def is_stream(body: bytes) -> bool:
    return not body.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")


def payloads(body: bytes) -> list[bytes]:
    """The data of each event, or the whole body as the only one."""
    if not is_stream(body):
        return [body]
    splitter = sse.Splitter()
    return [data for event in (*splitter.feed(body), splitter.flush()) if (data := sse.payload(event))]


def json_object(data: bytes) -> JsonObject | None:
    try:
        value = jsonio.loads(data)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def documents(body: bytes) -> list[JsonObject]:
    return [doc for data in payloads(body) if (doc := json_object(data)) is not None]


def read_answers(body: bytes) -> dict[int, Answer]:
    """By the index of the choice."""
    answers: dict[int, Answer] = {}
    calls: dict[tuple[int, int | None], AnsweredCall] = {}
    for part in (part for doc in documents(body) for part in frames.decode(b"", doc).parts):
        answer = answers.setdefault(part.index, Answer())
        for event in part.sent:
            if isinstance(event, Reasoning):
                answer.reasoning += event.text
            elif isinstance(event, Text):
                answer.content += event.text
            elif isinstance(event, Finish):
                answer.finish = event.reason or ""
            elif isinstance(event, CallFragment):
                if (call := calls.get((part.index, event.index))) is None:
                    call = calls[part.index, event.index] = AnsweredCall()
                    answer.calls.append(call)
                # The official client joins these too, which is why a repeated header is a fault.
                call.id += event.id or ""
                call.name += event.name or ""
                call.arguments += event.text
    return dict(sorted(answers.items()))
