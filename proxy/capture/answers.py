"""A Chat reply as a client puts it together, faults and all, and two of them side by side."""

import re
import shutil
import sys
import textwrap
from codecs import BOM_UTF8
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from proxy.events import CallFragment, Finish, Reasoning, Text
from proxy.telemetry import logs
from proxy.wire import frames, jsonio, sse
from proxy.wire.jsonio import JsonObject

BOLD, DIM, RED, GREEN, YELLOW = 1, 2, 31, 32, 33

_NARROWEST, _WIDEST = 40, 120
_LABEL_WIDTH = 15
_GAP = " | "
# A line may break after a space, and on either side of a marker.
_BREAKS = re.compile(r"(?<= )|(?=<[|/])|(?<=>)")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufdd0]")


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
    return not body.removeprefix(BOM_UTF8).lstrip().startswith(b"{")


def payloads(body: bytes) -> list[bytes]:
    """The data of each event, or the whole body as the only one."""
    if not is_stream(body):
        return [body]
    splitter = sse.Splitter()
    return [data for event in (*splitter.feed(body), splitter.flush()) if (data := sse.payload(event))]


def json_object(data: bytes | str) -> JsonObject | None:
    try:
        value = jsonio.loads_text(data) if isinstance(data, str) else jsonio.loads(data)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def documents(body: bytes) -> list[JsonObject]:
    return [doc for data in payloads(body) if (doc := json_object(data)) is not None]


def parts(body: bytes) -> list[frames.Part]:
    return [part for doc in documents(body) for part in frames.decode(b"", doc).parts]


def chunk(delta: JsonObject, finish: str | None = None, **more: object) -> bytes:
    """One event of a stream that has one choice."""
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return sse.encode(jsonio.dumps({**more, "choices": [choice]}))


def read_answers(body: bytes) -> dict[int, Answer]:
    """By the index of the choice."""
    answers: dict[int, Answer] = {}
    calls: dict[tuple[int, int | None], AnsweredCall] = {}
    for part in parts(body):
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


def printable(text: str) -> str:
    """A model or a server must not be able to drive the terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def show(text: str) -> None:
    """Like print, but a character that the locale lacks is escaped."""
    print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def show_json(value: object) -> None:
    """JSON is UTF-8 in any locale."""
    sys.stdout.buffer.write(jsonio.dumps(value) + b"\n")


@dataclass(frozen=True)
class Columns:
    width: int
    colours: bool

    @classmethod
    def for_stdout(cls) -> "Columns":
        width = min(max(shutil.get_terminal_size().columns, _NARROWEST), _WIDEST)
        return cls(width, logs.takes_colour(sys.stdout))

    def fill(self, text: str, indent: int = 0) -> str:
        margin = " " * indent
        return textwrap.fill(
            text, self.width, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
        )

    def paint(self, code: int, text: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.colours else text

    def compare(self, headings: tuple[str, str], raw: Answer, repaired: Answer) -> str:
        """A value that differs is red on the left and green on the right."""
        labels = max(raw.labelled(), repaired.labelled(), key=len)
        left, right = (dict.fromkeys(labels, "") | answer.labelled() for answer in (raw, repaired))
        lines = [self.paint(DIM, "-" * self.width), self._line("", *headings, (DIM, DIM))]
        for label in left:
            if not (left[label] or right[label]):
                continue
            codes = (0, 0) if left[label] == right[label] else (RED, GREEN)
            before, after = (_wrap(side[label] or "(none)", self._cell_width) for side in (left, right))
            lines += [self._line(*row, codes) for row in zip_longest([label], before, after, fillvalue="")]
        return "\n".join(lines)

    @property
    def _cell_width(self) -> int:
        return (self.width - _LABEL_WIDTH - len(_GAP)) // 2

    def _line(self, label: str, left: str, right: str, codes: tuple[int, int]) -> str:
        cells = (
            self.paint(DIM, f"  {label}".ljust(_LABEL_WIDTH)),
            self.paint(codes[0], left.ljust(self._cell_width)),
            self.paint(DIM, _GAP),
            self.paint(codes[1], right),
        )
        return "".join(cells).rstrip()


def _wrap(text: str, width: int) -> list[str]:
    lines: list[str] = []
    for paragraph in text.split("\n"):
        lines.append("")
        for word in _BREAKS.split(printable(paragraph)):
            for piece in (word[at : at + width] for at in range(0, len(word), width)):
                if len(lines[-1] + piece.rstrip()) > width:
                    lines.append("")
                lines[-1] += piece
    return [line.rstrip() for line in lines]
