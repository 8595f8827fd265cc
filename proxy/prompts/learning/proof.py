"""Reading the template's own turns back through the real fixers."""

import json
from dataclasses import dataclass

from proxy.catalog.family import Family
from proxy.library import repair
from proxy.prompts.learning import probes
from proxy.prompts.learning.outputs import Outputs
from proxy.prompts.learning.probes import ANSWER, CALL, NAME, OTHER_CALL, OTHER_NAME, THOUGHT, TOOLS, Call
from proxy.prompts.learning.text import between

_AWKWARD_TEXT = 'A "wet" <i>ford</i> & Ann\'s {gate}, [stile]\n  D:\\maps ü 峠'
_MILD_TEXT = "A wet <i>ford</i> & a {gate}, [stile] ü 峠"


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
        if not all(map(_same_arguments, (call.arguments for call in read.tool_calls), sample.calls)):
            return f"misreads the arguments of {sample.about}"
        # Beside a call, some templates print the text as reasoning.
        if said != wanted and not (sample.calls and ANSWER in sample.output and _holds_only(said, wanted)):
            return f"misreads the text or the reasoning of {sample.about}"
    return None


def _same_arguments(text: str, call: Call) -> bool:
    try:
        return json.dumps(json.loads(text), sort_keys=True) == json.dumps(call.arguments, sort_keys=True)
    except ValueError:
        return False


def _holds_only(said: tuple[str, ...], wanted: tuple[str, ...]) -> bool:
    return "".join("".join(said).split()) == "".join("".join(wanted).split())
