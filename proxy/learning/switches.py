"""The kwargs that change a prompt, and what each of their values prints."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from proxy.catalog.family import ANY_OTHER, COMMON_SWITCHES, EFFORT, EFFORTS, Switch, SwitchValue
from proxy.learning.probes import NUMBER, QUESTION, Probes

UNHEARD_OF = "unheard-of"
STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)

_ON_WORDS = ("enabled", "on", "high", "thinking", "think", "true", "yes", "always")
_OFF_WORDS = ("disabled", "off", "none", "no_think", "nothink", "chat", "false", "no", "never")
_ADAPTIVE_WORDS = ("adaptive", "auto")

# Tried when the engine renders, since the template's own names and words cannot be read then.
_USUAL: dict[str, tuple[SwitchValue, ...]] = {
    **dict.fromkeys(("enable_thinking", "thinking", "reasoning", "enable_reasoning"), (True, False)),
    **dict.fromkeys(("think", "use_thinking", "no_think"), (True, False)),
    "thinking_mode": ("enabled", "disabled", "adaptive"),
    "thinking_budget": (-1, 0),
    EFFORT: ("high", "none", "no_think"),
}
_SOUNDS_LIKE_SWITCH = re.compile("think|reason|thought", re.IGNORECASE)
_SOUNDS_LIKE_AMOUNT = re.compile("budget|effort|level|length|token", re.IGNORECASE)
_SOUNDS_NEGATED = re.compile("(?:^|_)(?:no|non|not|disable|skip|without|off)(?:_|$|think)", re.IGNORECASE)
_JINJA_CODE = re.compile(r"\{%.*?%\}|\{\{.*?\}\}", re.DOTALL)
_VARIABLE = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_WORD = re.compile(r"[A-Za-z][\w-]{0,23}")
_NO_SWITCHES = {"messages", "message", "tools", "documents", "add_generation_prompt"}
_MOST_KWARGS, _MOST_WORDS, _MOST_ENDS = 80, 40, 4
_LARGE_BUDGET = 8192


@dataclass(frozen=True)
class Kwarg:
    name: str
    prompts: dict[SwitchValue, str]  # for each value that is taken
    default: str
    unknown: SwitchValue  # a value that no template names, which is in `prompts` too unless it is refused

    @property
    def ends(self) -> dict[SwitchValue, str]:
        return {value: prompt.rpartition(QUESTION)[2] for value, prompt in self.prompts.items()}

    def sense(self, value: SwitchValue) -> int:
        """1 if the value sounds like on, -1 if like off, and else 0."""
        word = str(value).lower()
        plain = (word in _ON_WORDS) - (word in _OFF_WORDS) if type(value) is str else 1 if value else -1
        return -plain if _SOUNDS_NEGATED.search(self.name) else plain

    def one_for_each_end(self) -> list[SwitchValue]:
        firsts: dict[str, SwitchValue] = {}
        for value, end in sorted(self.ends.items(), key=lambda item: not self.sense(item[0])):
            firsts.setdefault(end, value)
        return list(firsts.values())[:_MOST_ENDS]

    def by_its_words(self) -> Switch | None:
        """For a kwarg that only tells the model what to do, as in its system prompt."""
        values = [value for value in self.prompts if value != self.unknown]
        off = next((value for value in values if self.sense(value) < 0 and self._is_named(value)), None)
        if off is None and not _SOUNDS_LIKE_AMOUNT.search(self.name):  # an unknown effort is seldom none
            off = next((value for value in values if self.sense(value) < 0), None)
        if off is None or not _SOUNDS_LIKE_SWITCH.search(self.name) or not any(map(self._is_named, values)):
            return None
        depths = {value: -(prompt == self.prompts[off]) for value, prompt in self.prompts.items()}
        return self.as_switch(depths) if any(depths[value] == 0 for value in values) else None

    def as_switch(self, depths: dict[SwitchValue, int]) -> Switch:
        """`depths` says how far each value leaves reasoning open."""
        most, least = max(depths.values()), min(depths.values())
        adaptive = [
            value
            for value, depth in depths.items()
            if least < depth < most or (not depth and value in _ADAPTIVE_WORDS and self._is_named(value))
        ]
        on, off = ([v for v in depths if depths[v] == end and v not in adaptive] for end in (most, least))
        return Switch(self.name, self._listed(on, 1), self._listed(off, -1), self._listed(adaptive, 0))

    def _listed(self, values: list[SwitchValue], sense: int) -> tuple[SwitchValue, ...]:
        """The best one to send, those that the template names, and a mark if any other acts as these do."""
        usable = [value for value in values if value != self.unknown]
        usable.sort(key=lambda value: (self.prompts[value] != self.default, self.sense(value) != sense))
        listed = [value for value in usable if self._is_named(value)]
        if usable and (self.sense(usable[0]) == sense or not listed):
            listed.insert(0, usable[0])
        is_boolean = all(type(value) is bool for value in self.prompts if self._is_named(value))
        others = [ANY_OTHER] if self.unknown in values and not is_boolean else []
        return tuple(dict.fromkeys([*listed, *others]))

    def _is_named(self, value: SwitchValue) -> bool:
        """Whether the template does more with it than with an unknown one."""
        usual = self.prompts.get(self.unknown, "").lower().replace(str(self.unknown), str(value).lower())
        return type(value) is bool or self.prompts[value].lower() != usual


def changing_kwargs(probes: Probes, source: str) -> Iterator[Kwarg]:
    """The likeliest switch first."""
    default = probes.whole_prompt({}) or ""
    for name, values in _to_try(source) if source else _USUAL.items():
        prompts = {value: prompt for value in values if (prompt := probes.whole_prompt({name: value}))}
        if prompts.get(True) == prompts.get(False) and type(values[0]) is bool:
            prompts = {value: prompt for value, prompt in prompts.items() if type(value) is not bool}
        if len(set(prompts.values())) < 2:
            continue
        unknown = NUMBER if type(values[0]) is int else UNHEARD_OF
        if prompt := probes.whole_prompt({name: unknown}):
            prompts[unknown] = prompt
        is_text = str(unknown) in (prompt or "") or default not in prompts.values()
        if _SOUNDS_LIKE_SWITCH.search(name) or not is_text:
            yield Kwarg(name, prompts, default, unknown)


def _to_try(source: str) -> Iterator[tuple[str, tuple[SwitchValue, ...]]]:
    """Each variable, with numbers if it is compared with one, and else the words that stand beside it."""
    beside: dict[str, list[str]] = {}
    statements = _JINJA_CODE.findall(source)
    for statement in statements:
        for name in set(_VARIABLE.findall(STRING.sub("", statement))) - _NO_SWITCHES:
            beside.setdefault(name, []).append(statement)
    names = sorted(
        beside,
        key=lambda name: (
            name != "enable_thinking",
            name not in COMMON_SWITCHES,
            name == EFFORT,
            not _SOUNDS_LIKE_SWITCH.search(name),
            source.find(name),
            name,
        ),
    )
    for name in names[:_MOST_KWARGS]:
        code = " ".join(beside[name])
        if "budget" in name or re.search(rf"\b{name}\b[\s|\w()]{{0,24}}[=!<>]=?\s*-?\d", code):
            yield name, (-1, 0, _LARGE_BUDGET) if re.search("budget|length|token", name) else (1, 0, -1)
            continue
        words = _words(code)
        if _SOUNDS_LIKE_SWITCH.search(name):  # it may be compared under another name
            words += [*(EFFORTS if name == EFFORT else ()), *_words(" ".join(statements))]
        words += ["enabled", "disabled", "adaptive"] if words and name != EFFORT else []
        words.sort(key=lambda word: word not in (*_ON_WORDS, *_OFF_WORDS, *_ADAPTIVE_WORDS, *EFFORTS))
        booleans = () if _SOUNDS_LIKE_AMOUNT.search(name) else (True, False)
        if values := (*booleans, *list(dict.fromkeys(words))[:_MOST_WORDS]):
            yield name, values


def _words(code: str) -> list[str]:
    return [text[1:-1] for text in STRING.findall(code) if _WORD.fullmatch(text[1:-1])]
