"""One slip in a correct turn never gives a usable call that was not meant. `jsonschema` says what is usable.

SLIP_SEEDS and SLIPS_PER_TURN widen the run; with a large enough second number it makes every slip.
"""

import json
import os
import random
import re

import pytest
from jsonschema import Draft202012Validator

from proxy.catalog.profiles import FAMILIES, load_profiles
from proxy.events import Finish, Text
from proxy.learning.choice import learn
from proxy.learning.job import Job
from proxy.learning.local import LocalRender
from proxy.request.turn import Turn
from tests.fixers.harness import cut, is_object, play
from tests.formats.writers import FORMATS, rounds
from tests.learning.invented import SHAPES, Invented

SEEDS = int(os.environ.get("SLIP_SEEDS", "1"))
PER_TURN = int(os.environ.get("SLIPS_PER_TURN", "32"))
NAMES = ["moor", "hoist_sail", "logEntry", "refit"]
KEYS = ["berth", "tide_mark", "crew", "knots", "isTowed", "hold", "q", "cargo_2", "flag", "rig", "draught"]
WORDS = ["quay", "jetty", "north", "hemp", "oak", "slack", "ebb", "buoy", "keel", "mast", "tar", "brine"]
TEXT = {"type": "string"}
KINDS = [TEXT] * 3 + [{"type": "integer"}, {"type": "boolean"}, {"type": "array", "items": TEXT}]


def some_value(rng, schema):
    if schema["type"] == "object":
        keys = rng.sample(list(schema["properties"]), rng.randint(2, len(schema["properties"])))
        return {key: some_value(rng, schema["properties"][key]) for key in keys}
    if schema["type"] == "array":
        return rng.sample(WORDS, rng.randint(1, 2))
    return {"string": rng.choice(WORDS), "integer": rng.randint(10, 99), "boolean": True}[schema["type"]]


def some_calls(rng):
    """No key is required, so a call that has lost one is still valid."""
    keys = iter(rng.sample(KEYS, len(KEYS)))
    inner = {"type": "object", "properties": {next(keys): TEXT, next(keys): rng.choice(KINDS)}}
    tools = {
        name: {"type": "object", "properties": {next(keys): rng.choice([*KINDS, inner]) for _ in range(4)}}
        for name in rng.sample(NAMES, 2)
    }
    return tools, [[name, some_value(rng, tools[name])] for name in rng.choices(list(tools), k=2)]


def markers_in(family, text):
    shapes = filter(None, (family.calls, family.other_calls))
    known = {marker for shape in shapes for marker in shape.structure + shape.inner_markers}
    known |= {*re.findall(r"<\|[^<>]+>", text)} if family.channels else set()
    return sorted(
        (marker for marker in known if len(marker) > 1 and marker in text), key=lambda m: (-len(m), m)
    )


def slips_of(text, markers):
    """Each marker and punctuation mark is lost, doubled, shortened, put behind a dot, or swapped."""
    for found in re.finditer("|".join([*map(re.escape, markers), r"\W"]), text):
        part = found[0]
        for other in {"", part + part, part[:-1], f".{part}", *markers * (part in markers)} - {part}:
            yield text[: found.start()] + other + text[found.end() :]


def with_other_words(text):
    """Matches the same markup around any values, keys and names. No reader could tell that from a slip."""

    def pattern(word):
        if word in WORDS:
            return ".*"
        return r"[\w. ]+" if word in NAMES + KEYS else r"[\d.]+" if word.isdigit() else re.escape(word)

    unpadded = re.sub(rf"\n({'|'.join(WORDS)})\n", r"\1", text)
    return re.compile("".join(map(pattern, re.split(r"(\w+)", unpadded))), re.DOTALL)


def assert_no_wrong_call(family, write, rng, count):
    tools, calls = some_calls(rng)
    turn, text = Turn(family, tools, thinking=False), write(calls)

    def usable(output):
        reply = play(turn, cut([Text(output), Finish("stop")], [rng.choice([13, 9999])]))
        whole = [[name, json.loads(text)] for name, text in reply.calls if name in tools and is_object(text)]
        return [call for call in whole if Draft202012Validator(tools[call[0]]).is_valid(call[1])]

    assert usable(text) == calls
    is_well_formed = with_other_words(text).fullmatch
    slips = sorted(set(slips_of(text, markers_in(family, text))))
    results = {
        slip: usable(slip) for slip in rng.sample(slips, min(count, len(slips))) if not is_well_formed(slip)
    }
    wrong = {slip: got for slip, got in results.items() if any(got.count(c) > calls.count(c) for c in got)}
    assert results
    assert not wrong, (text, wrong)


@pytest.mark.parametrize("written", FORMATS, ids=[each[0] for each in FORMATS])
def test_a_built_in_profile(written):
    profile, layout, write, _ = written
    family = FAMILIES[profile]
    start = layout.format("", "", "") if family.channels or family.starts_in_reasoning(False) else ""
    for seed in range(SEEDS):
        rng = random.Random(f"{profile}{seed}")
        assert_no_wrong_call(family, lambda calls: start + write(calls), rng, rounds(profile, PER_TURN))


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("shape", SHAPES)
def test_a_derived_profile(shape, seed):
    model = Invented(shape, seed)
    job = Job({"default": model.template})
    family = load_profiles(()).learned(learn(LocalRender(job.templates, {}), job).profile)

    def write(calls):
        return model.reply(False, "Hm.", "", calls).removesuffix(model.end)

    assert_no_wrong_call(family, write, random.Random(f"{shape}{seed}"), PER_TURN)
