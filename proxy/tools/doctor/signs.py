"""Signs of a fault in a reply's text, whatever the model's family."""

import re
from collections.abc import Awaitable, Callable, Iterable

from proxy.capture.answers import Answer
from proxy.catalog.profiles import FAMILIES
from proxy.tools.doctor.probe import Fault, Skip, Weak


def _any_of(literals: Iterable[str], *patterns: str) -> re.Pattern[str]:
    return re.compile("|".join([*map(re.escape, sorted(set(literals), key=len, reverse=True)), *patterns]))


_TAGS = [tag.strip() for family in FAMILIES.values() for tag in family.reasoning or ()]
_LEAKS = [token for family in FAMILIES.values() for token in family.leaks]

REASONING_TAG = _any_of(_TAGS, r"<\|channel\|>analysis", r"assistantfinal")
END_TOKEN = _any_of(["<|im_end|>", "<|eot_id|>", "<|eot|>", "<|endoftext|>", "<|return|>", "[EOS]", "</s>"])
MARKER = _any_of([*_TAGS, *_LEAKS, "</s>"], r"<[|｜][^<>\s]{1,60}>")
_CALL_OPENER = r"<[^<>\s]*(tool|call|function|invoke|python|channel|DSML)|\[TOOL_CALLS\]|\bfunctions\."


def call_in_text(text: str, name: str) -> bool:
    """As markup, JSON or Python. A model that merely talks about a tool is not calling it."""
    forms = (
        rf"({_CALL_OPENER}).{{0,120}}{name}",
        rf'"name":\s*"{name}",\s*"(arguments|parameters)"',
        rf"^\s*\[{name}\(",
    )
    return any(re.search(form, text, re.DOTALL) for form in forms)


def at_an_edge(text: str) -> str | None:
    """In the middle of a text, a marker may be what the model meant to write."""
    text = text.strip()
    edges = (found[0] for found in MARKER.finditer(text) if found.start() == 0 or found.end() == len(text))
    return next(edges, None)


def out_of_tokens(answer: Answer) -> None:
    if answer.finish == "length":
        raise Weak("the model did not finish within the token limit", "Raise --max-tokens.")


async def same_both_ways(ask: Callable[[bool, int], Awaitable[Answer]]) -> Answer:
    """`ask` takes `stream` and a take. Greedy output varies with batching, so a difference must repeat."""
    whole, streamed = await ask(False, 1), await ask(True, 1)
    if whole == streamed:
        return whole
    if (await ask(False, 2), await ask(True, 2)) != (whole, streamed):
        raise Skip("the same request gives different output each time")
    left, right = whole.labelled(), streamed.labelled()
    label = next(label for label in left | right if left.get(label) != right.get(label))
    raise Fault(f"{label} is “{left.get(label, '')}”, but streamed it is “{right.get(label, '')}”")
