"""The first profile that reads back what the template prints: the detected one, a derived one, any other."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from proxy.catalog.family import Family
from proxy.catalog.profiles import load_profiles
from proxy.formats.almost_json import canonical
from proxy.learning import probes
from proxy.learning.calls import call_tables
from proxy.learning.efforts import effort_keys
from proxy.learning.histories import history_keys
from proxy.learning.job import Job, TemplateFindings
from proxy.learning.outputs import Outputs
from proxy.learning.probes import (
    ANSWER,
    CALL,
    NAME,
    OTHER_CALL,
    OTHER_NAME,
    QUESTION,
    THOUGHT,
    TOOLS,
    Call,
    Probes,
    Render,
)
from proxy.learning.reasoning import find_reasoning, is_padded, start_keys, switch_keys
from proxy.learning.text import between, tokens_in
from proxy.library import repair
from proxy.wire.jsonio import JsonObject
from proxy.wire.operator_input import SettingsError

_AWKWARD_TEXT = 'A "wet" <i>ford</i> & Ann\'s {gate}, [stile]\n  D:\\maps ü 峠'
_MILD_TEXT = "A wet <i>ford</i> & a {gate}, [stile] ü 峠"

_DERIVED = "a derived profile"
_PLAIN_SYNTAX = re.compile(r""""\w*"|'\w*'|```\w*""")  # keys and fences


@dataclass(frozen=True)
class Sample:
    about: str
    output: str
    calls: tuple[Call, ...] = ()


def _awkward_call(text: str) -> Call:
    arguments = {
        probes.KEY: text,
        probes.OTHER_KEY: "0150",
        probes.NUMBER_KEY: 12,
        "slope": -0.5,
        "steep": False,
        "stops": ["old mill", "weir"],
        "units": {"metric": True, "scale": 25},
    }
    return Call(NAME, arguments)


def make_samples(outputs: Outputs) -> list[Sample]:
    """Only the turns that the template prints."""
    awkward = _awkward_call(_AWKWARD_TEXT)
    printed = outputs.with_reasoning(calls=[awkward])
    if any(f"{quote}{_AWKWARD_TEXT}{quote}" in printed for quote in "'\""):
        # The template quotes a string without escaping it. Its model escapes, or nothing could read it.
        awkward = _awkward_call(_MILD_TEXT)
    samples = []
    if ANSWER in (answer := outputs.with_reasoning(ANSWER)):
        samples.append(Sample("an answer", answer))
    for about, content, calls in (
        ("a call", "", (CALL,)),
        ("two calls", "", (CALL, OTHER_CALL)),
        ("a call with awkward values", "", (awkward,)),
        ("a call after text", ANSWER, (CALL,)),
    ):
        output = outputs.with_reasoning(content, calls)
        # Some templates print the text and the calls as two messages, which no model writes in one reply.
        is_split = any(
            end in between(output, ANSWER, NAME) for end in outputs.probes.end_tokens(outputs.options)
        )
        if NAME in output and not is_split and (len(calls) == 1 or OTHER_NAME in output):
            samples.append(Sample(about, output, calls))
    return samples


def first_fault(family: Family, samples: list[Sample], outputs: Outputs) -> str | None:
    """What the family misreads, in a few words."""
    request = {"chat_template_kwargs": outputs.options}
    for sample in samples:
        read = repair(sample.output, family, TOOLS, request=request)
        said = (read.reasoning.strip(), read.content.strip())
        wanted = tuple(part if part in sample.output else "" for part in (THOUGHT, ANSWER))
        if [call.name for call in read.tool_calls] != [call.name for call in sample.calls]:
            return f"does not find {sample.about}"
        arguments = [canonical(json.dumps(call.arguments)) for call in sample.calls]
        if [canonical(call.arguments) for call in read.tool_calls] != arguments:
            return f"misreads the arguments of {sample.about}"
        # Beside a call, some templates print the text as reasoning.
        if said != wanted and not (sample.calls and ANSWER in sample.output and _holds_only(said, wanted)):
            return f"misreads the text or the reasoning of {sample.about}"
    return None


def _holds_only(said: tuple[str, ...], wanted: tuple[str, ...]) -> bool:
    return "".join("".join(said).split()) == "".join("".join(wanted).split())


def learn(render: Render, job: Job) -> TemplateFindings:
    """Raises UnusableTemplate."""
    asked = Probes(render)
    findings = _Learner(asked, job).choose()
    family = load_profiles(()).learned(findings.profile or {})
    source = "\n".join(job.templates.values())
    keys = history_keys(render, family, findings.shows_calls, source) | effort_keys(asked, family)
    if findings.profile is None:
        return replace(findings, history=keys)
    return replace(findings, profile=findings.profile | keys)


class _Learner:
    def __init__(self, probes: Probes, job: Job) -> None:
        self._probes, self._job = probes, job
        self._profiles = load_profiles(())
        known = dict.fromkeys(each.reasoning for each in self._profiles.families.values() if each.reasoning)
        self._outputs = Outputs(probes, *find_reasoning(probes, "\n".join(job.templates.values()), known))
        self._samples = make_samples(self._outputs)
        self._shows_calls = any(sample.calls for sample in self._samples)
        self._end_tokens = probes.end_tokens(self._outputs.options)

    def choose(self) -> TemplateFindings:
        findings = TemplateFindings(None, shows_calls=self._shows_calls, end_tokens=self._end_tokens)
        faults: dict[str, str] = {}  # the first of each kind of candidate
        detected = self._detected()
        kept = self._kept(detected) if detected and self._job.is_named else None
        # Many templates print past calls as bare JSON, whatever their model writes.
        is_settled = bool(detected and kept and not self._marks_calls(detected))
        for kind, profile in self._candidates(detected, is_settled):
            fault = self._fault(profile, self._samples)
            if fault is None:
                faults.pop(kind, None)
                return replace(findings, profile=profile, faults=list(faults.values()))
            if kind:
                faults.setdefault(kind, f"{kind} {fault}")
        if kept:
            return replace(findings, profile=kept, faults=list(faults.values()), is_kept=True)
        if _DERIVED not in faults:
            unknown_shape = "its calls have no shape that a profile can state"
            faults[_DERIVED] = unknown_shape if self._shows_calls else "it prints neither calls nor reasoning"
        return replace(findings, faults=list(faults.values()))

    def _kept(self, family: Family) -> JsonObject | None:
        """The family, if it reads an answer back and the template's calls have no marker but its own."""
        if not (family.calls and self._shows_calls) or self._has_marker(self._call_head(), _markers(family)):
            return None
        answers = [sample for sample in self._samples if not sample.calls]
        return next((each for each in self._fitted(family) if not self._fault(each, answers)), None)

    def _marks_calls(self, family: Family) -> bool:
        """Whether one of the family's own markers is still open where the template prints a call."""
        head = self._call_head()
        for closer in family.closers:
            head = head.rpartition(closer)[2]
        return self._has_marker(head, [])

    def _call_head(self) -> str:
        return self._outputs.after_reasoning(calls=[CALL]).partition(NAME)[0]

    def _has_marker(self, text: str, apart_from: list[str]) -> bool:
        """Whether it holds more than these markers, ids, and the syntax of JSON or Python."""
        for marker in sorted([*apart_from, *self._leaks(), *probes.IDS], key=len, reverse=True):
            text = text.replace(marker, "")
        return re.search(r"""[^\s\[{(:,"'\d]""", _PLAIN_SYNTAX.sub("", text)) is not None

    def _candidates(self, detected: Family | None, is_settled: bool) -> Iterator[tuple[str, JsonObject]]:
        """Each with the name under which its fault is reported, if it is."""
        if detected:
            yield from ((detected.name, profile) for profile in self._fitted(detected))
        if is_settled:
            return
        yield from ((_DERIVED, profile) for profile in self._derived())
        printed = "".join(sample.output for sample in self._samples if sample.calls)
        for family in self._profiles.families.values() if printed else ():
            if family is not detected and _may_read(family, printed):
                # A profile's own way to build a prompt is for its own models.
                prompt = {} if family.channels or family.prompt == "template" else {"prompt": "template"}
                yield from (("", profile | prompt) for profile in self._fitted(family))

    def _detected(self) -> Family | None:
        if self._job.detected:
            return self._profiles.families[self._job.detected]
        # What an engine prints holds most of the signs that its template does.
        found = None if self._job.templates else self._profiles.detect([], None, self._probes.all_text())
        return found[0] if found else None

    def _fault(self, profile: JsonObject, samples: list[Sample]) -> str | None:
        try:
            family = self._profiles.learned(profile)
        except SettingsError as error:
            return f"is not valid ({error})"
        return first_fault(family, samples, self._outputs)

    def _fitted(self, family: Family) -> Iterator[JsonObject]:
        """A built-in profile, with the template's word on where output starts and how it ends."""
        profile: JsonObject = {"extends": family.name}
        if not family.channels and (leaks := [each for each in self._leaks() if each not in family.leaks]):
            profile["leaks"] = [*family.leaks, *leaks]
        tags = self._outputs.tags
        if tags and tags != family.reasoning and not family.channels:
            yield profile | self._reasoning_keys()
        if family.reasoning:
            profile |= start_keys(self._probes, family.reasoning, self._outputs.switch, self._engine_prompt)
        yield profile

    def _derived(self) -> Iterator[JsonObject]:
        profile = self._reasoning_keys()
        if leaks := self._leaks():
            profile["leaks"] = leaks
        if self._shows_calls:
            for table in call_tables(self._outputs):
                yield profile | ({"call-ids": "kimi"} if table.get("numbered") else {}) | {"calls": table}
        elif self._outputs.tags:
            yield profile

    def _reasoning_keys(self) -> JsonObject:
        tags, switch = self._outputs.tags, self._outputs.switch
        if tags is None:
            return switch_keys(switch)
        return {
            "reasoning": list(tags),
            "thinks": "always",
            **start_keys(self._probes, tags, switch, self._engine_prompt),
            "padded": is_padded(self._probes, tags, self._outputs.options),
        }

    def _leaks(self) -> list[str]:
        """The tokens before and after an answer, and the tokenizer's own end."""
        wrapper = tokens_in(self._outputs.after_reasoning(ANSWER).partition(ANSWER)[0])
        ends = [*self._end_tokens, self._job.tokens.get("eos_token", "").strip()]
        tags = self._outputs.tags or ()
        return [token for token in dict.fromkeys(wrapper + ends) if token and token not in tags]

    @property
    def _engine_prompt(self) -> str | None:
        _, found, end = (self._job.engine_prompt or "").rpartition(QUESTION)
        return end if found else None


def _markers(family: Family) -> list[str]:
    return [marker for shape in (family.calls, family.other_calls) if shape for marker in shape.structure]


def _may_read(family: Family, calls: str) -> bool:
    shapes = filter(None, (family.calls, family.other_calls))
    is_framed = family.channels is not None and family.calls is None
    return is_framed or any(shape.bare or any(each in calls for each in shape.openers) for shape in shapes)
