"""Invented models. Each has a chat template, and a writer of its replies that does not use that template."""

import json
import random
import re
from dataclasses import dataclass

_WORDS = re.findall(r"\w+", "deed errand chore task job bid sign wish order mark slot field part item note")
_STYLES = (
    ("<|{}|>", "<|/{}|>"),
    ("<{}>", "</{}>"),
    ("[{}]", "[/{}]"),
    ("<|{}_begin|>", "<|{}_end|>"),
    ("<acme:{}>", "</acme:{}>"),
    ("⟦{}⟧", "⟦/{}⟧"),
    ("<｜{}▁on｜>", "<｜{}▁off｜>"),
    ("<|{}>", "<{}|>"),
    ("@@{}@@", "@@end_{}@@"),
    ("%{}:", "%/{};"),
)
SHAPES = ("json", "listed", "named", "plain-tags", "pair-tags", "attribute-tags", "python", "python-each")


def _jinja(value):
    return "{{ " + json.dumps(value, ensure_ascii=False) + " }}"


def _dump(value):
    return json.dumps(value, ensure_ascii=False)


def _raw(value):
    return value if isinstance(value, str) else _dump(value)


@dataclass
class Each:
    """A part of a call for each argument."""

    parts: list
    separator: str = ""


# Each slot as Jinja, and as a function of the call's name, its arguments, and one key and value.
NAME = ("f.name", lambda name, arguments, key, value: name)
ID = ("call.id", lambda name, arguments, key, value: "x41")
ARGUMENTS = ("f.arguments | tojson", lambda name, arguments, key, value: _dump(arguments))
KEY = ("key", lambda name, arguments, key, value: key)
RAW = ("value if value is string else value | tojson", lambda name, arguments, key, value: _raw(value))
LITERAL = ("value | tojson", lambda name, arguments, key, value: _dump(value))
KIND = (
    "'text' if value is string else 'data'",
    lambda name, arguments, key, value: "text" if isinstance(value, str) else "data",
)


def _source(parts):
    def one(part):
        if isinstance(part, Each):
            body = _source(part.parts) + "{% if not loop.last %}" + _jinja(part.separator) + "{% endif %}"
            return "{% for key, value in f.arguments.items() %}" + body + "{% endfor %}"
        return _jinja(part) if isinstance(part, str) else "{{ " + part[0] + " }}"

    return "".join(map(one, parts))


def _written(parts, name, arguments, key=None, value=None):
    def one(part):
        if isinstance(part, Each):
            return part.separator.join(
                _written(part.parts, name, arguments, *item) for item in arguments.items()
            )
        return part if isinstance(part, str) else part[1](name, arguments, key, value)

    return "".join(map(one, parts))


class Invented:
    def __init__(self, shape, seed):
        self._random = pick = random.Random(f"{shape}{seed}")
        self._words = pick.sample(_WORDS, len(_WORDS))
        self._style = pick.choice(_STYLES)
        self.space = pick.choice(["", "", "\n"])
        self.header, self.end = self._pair()
        self.tags = self._pair() if pick.random() < 0.8 else None
        self.prefilled = pick.random() < 0.6
        self.closes_when_off = pick.random() < 0.5
        self.switch = pick.choice([None, "thinking", "enable_thinking", "deep_thought", "deliberate"])
        self.default = pick.random() < 0.5
        self.opening, self.closing = self._pair() if pick.random() < 0.5 else ("", "")
        self.separator = pick.choice([self.space, self.space, "\n", ", ", self._pair()[0]])
        self.call = getattr(self, "_" + shape.replace("-", "_"))()

    def _pair(self):
        word = self._words.pop()
        return tuple(form.format(word.upper() if form[0] == "[" else word) for form in self._style)

    def _object(self):
        pick = self._random
        if pick.random() < 0.15:
            return ['{"', NAME, '": ', ARGUMENTS, "}"]
        members = [
            [f'"{pick.choice(["name", "tool", "fn"])}": "', NAME, '"'],
            [f'"{pick.choice(["arguments", "parameters", "input", "with"])}": ', ARGUMENTS],
            *pick.choice(
                [[], [], [['"ref": "', ID, '"']], [['"type": "function"'], ['"call_id": "', ID, '"']]]
            ),
        ]
        pick.shuffle(members)
        return ["{", *[part for member in members for part in (", ", *member)][1:], "}"]

    def _json(self):
        opener, closer = self._pair()
        return [opener, self.space, *self._object(), self.space, closer]

    def _listed(self):
        opener, closer = self._pair()
        self.opening, self.closing, self.separator = f"{opener}[", f"]{closer}", f",{self.space or ' '}"
        return self._object()

    def _named(self):
        (opener, closer), (middle, other) = self._pair(), self._pair()
        header = self._random.choice(
            [
                [NAME, middle],
                [NAME, "\n"],
                [NAME, other, ID, middle],
                [ID, other, NAME, middle],
                ["run ", NAME, ": "],
            ]
        )
        if self._random.random() < 0.15:
            return [opener, NAME, "\n```json\n", ARGUMENTS, "\n```", closer]
        return [opener, *header, ARGUMENTS, closer]

    def _plain_tags(self):
        call, key, space = self._words.pop(), self._words.pop(), self.space
        padding = self._random.choice(["", space])
        each = Each([f"<{key}=", KEY, ">", padding, RAW, padding, f"</{key}>", space])
        return [f"<{call}=", NAME, ">", space, each, f"</{call}>"]

    def _pair_tags(self):
        call, key, value, name, space = self._pair(), self._pair(), self._pair(), self._pair(), self.space
        header = self._random.choice([[NAME], [NAME, name[1]], [name[0], NAME, name[1]]])
        parts = self._random.choice(
            [[key[0], KEY, key[1], space, value[0], RAW, value[1]], [key[0], KEY, value[0], RAW, key[1]]]
        )
        return [call[0], *header, space, Each([*parts, space]), call[1]]

    def _attribute_tags(self):
        pick, space = self._random, self.space
        call, key, quote = self._words.pop(), self._words.pop(), pick.choice('""\'')
        named = [f" {pick.choice(['name', 'tool'])}={quote}", NAME, quote]
        keyed = [f" {pick.choice(['name', 'key'])}={quote}", KEY, quote]
        ident, kind = [f" id={quote}", ID, quote], [f" as={quote}", KIND, quote]
        header = pick.choice([named, named, named + ident, ident + named])
        tag = pick.choice([keyed, keyed, keyed + kind, kind + keyed])
        return [
            f"<{call}",
            *header,
            ">",
            space,
            Each([f"<{key}", *tag, ">", RAW, f"</{key}>", space]),
            f"</{call}>",
        ]

    def _python(self):
        opener, closer = self._pair()
        forms = [(f"{opener}[", f"]{closer}", ", "), (opener, closer, "\n")]
        self.opening, self.closing, self.separator = self._random.choice(forms)
        return [NAME, "(", Each([KEY, "=", LITERAL], ", "), ")"]

    def _python_each(self):
        opener, closer = self._pair()
        return [opener, NAME, "(", Each([KEY, "=", LITERAL], ", "), ")", closer]

    @property
    def template(self):
        opener, closer = (_jinja(tag + self.space) for tag in self.tags) if self.tags else ("", "")
        thought = (
            "{% if m.reasoning_content %}" + opener + "{{ m.reasoning_content }}" + closer + "{% endif %}"
        )
        on = f"{self.switch} | default({str(self.default).lower()})" if self.switch else "true"
        when_off = opener + closer if self.closes_when_off else ""
        return (
            "{% if tools %}Tools: {{ tools | tojson }}{% endif %}{% for m in messages %}"
            + _jinja(self.header) + "{{ m.role }}{{ '\\n' }}"
            + (thought if self.tags else "") + "{{ m.content }}"
            + "{% if m.tool_calls %}" + _jinja(self.opening)
            + "{% for call in m.tool_calls %}{% set f = call.function %}" + _source(self.call)
            + "{% if not loop.last %}" + _jinja(self.separator) + "{% endif %}{% endfor %}"
            + _jinja(self.closing) + "{% endif %}" + _jinja(self.end + self.space) + "{% endfor %}"
            + "{% if add_generation_prompt %}" + _jinja(f"{self.header}assistant\n")
            + "{% if " + on + " %}" + (opener if self.prefilled else "")
            + "{% else %}" + when_off + "{% endif %}{% endif %}"
        )  # fmt: skip

    def thinks(self, asked):
        return bool(self.tags) and (not self.switch or (self.default if asked is None else asked))

    def reply(self, asked, reasoning, content, calls):
        """What it writes, end token included, when thinking is asked for, against, or (None) left alone."""
        text = ""
        if self.thinks(asked):
            opener = "" if self.prefilled else self.tags[0] + self.space
            text = opener + reasoning + self.tags[1] + self.space
        written = self.separator.join(_written(self.call, name, arguments) for name, arguments in calls)
        return text + content + (self.opening + written + self.closing if calls else "") + self.end
