"""The first profile that reads back what the template prints: the detected one, a derived one, any other."""

from collections.abc import Iterator
from dataclasses import replace

from proxy.catalog.family import Family
from proxy.catalog.profiles import load_profiles
from proxy.prompts.learning.calls import call_tables
from proxy.prompts.learning.histories import history_keys
from proxy.prompts.learning.job import Job, Lesson
from proxy.prompts.learning.outputs import Outputs
from proxy.prompts.learning.probes import ANSWER, Probes
from proxy.prompts.learning.proof import first_fault, make_samples
from proxy.prompts.learning.reasoning import find_reasoning, is_padded, start_keys
from proxy.prompts.learning.rendering import QUESTION, Render
from proxy.prompts.learning.text import tokens_in
from proxy.settings.schema import SettingsError
from proxy.wire.jsonio import JsonObject

_DERIVED = "a derived profile"


def learn(render: Render, job: Job) -> Lesson:
    """Raises UnusableTemplate."""
    lesson = _Learner(Probes(render), job).choose()
    family = load_profiles(()).learned(lesson.profile or {})
    keys = history_keys(render, family, lesson.shows_calls)
    if lesson.profile is None:
        return replace(lesson, history=keys)
    return replace(lesson, profile=lesson.profile | keys)


class _Learner:
    def __init__(self, probes: Probes, job: Job) -> None:
        self._probes, self._job = probes, job
        self._profiles = load_profiles(())
        known = dict.fromkeys(each.reasoning for each in self._profiles.families.values() if each.reasoning)
        self._outputs = Outputs(probes, *find_reasoning(probes, "\n".join(job.templates.values()), known))
        self._samples = make_samples(self._outputs)
        self._shows_calls = any(sample.calls for sample in self._samples)

    def choose(self) -> Lesson:
        faults: dict[str, str] = {}  # the first of each kind of candidate
        for kind, profile in self._candidates():
            fault = self._fault(profile)
            if fault is None:
                faults.pop(kind, None)
                return Lesson(profile, list(faults.values()), self._shows_calls)
            if kind:
                faults.setdefault(kind, f"{kind} {fault}")
        if _DERIVED not in faults:
            unknown_shape = "its calls have no shape that a profile can state"
            faults[_DERIVED] = unknown_shape if self._shows_calls else "it prints neither calls nor reasoning"
        return Lesson(None, list(faults.values()), self._shows_calls)

    def _candidates(self) -> Iterator[tuple[str, JsonObject]]:
        """Each with the name under which its fault is reported, if it is."""
        detected = self._detected()
        if detected:
            yield from ((detected.name, profile) for profile in self._fitted(detected))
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

    def _fault(self, profile: JsonObject) -> str | None:
        try:
            family = self._profiles.learned(profile)
        except SettingsError as error:
            return f"is not valid ({error})"
        return first_fault(family, self._samples, self._outputs)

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
            return {"switch": switch} if switch else {}
        return {
            "reasoning": list(tags),
            "thinks": "always",
            **start_keys(self._probes, tags, switch, self._engine_prompt),
            "padded": is_padded(self._probes, tags, self._outputs.options),
        }

    def _leaks(self) -> list[str]:
        """The tokens before and after an answer, and the tokenizer's own end."""
        wrapper = tokens_in(self._outputs.after_reasoning(ANSWER).partition(ANSWER)[0])
        ends = [
            *self._probes.end_tokens(self._outputs.options),
            self._job.tokens.get("eos_token", "").strip(),
        ]
        tags = self._outputs.tags or ()
        return [token for token in dict.fromkeys(wrapper + ends) if token and token not in tags]

    @property
    def _engine_prompt(self) -> str | None:
        _, found, end = (self._job.engine_prompt or "").rpartition(QUESTION)
        return end if found else None


def _may_read(family: Family, calls: str) -> bool:
    shapes = filter(None, (family.calls, family.other_calls))
    is_framed = family.channels is not None and family.calls is None
    return is_framed or any(shape.bare or any(each in calls for each in shape.openers) for shape in shapes)
