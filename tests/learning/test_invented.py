"""Templates with random markers in each shape: the learned profile gets their calls back."""

import json
import os
import random

import pytest

from proxy.catalog.profiles import load_profiles
from proxy.events import CallArgs, CallStart, Reasoning, Text
from proxy.learning.choice import learn
from proxy.learning.job import Job
from proxy.learning.local import LocalRender
from proxy.library import Repairer
from tests.learning.invented import SHAPES, Invented

SEEDS = int(os.environ.get("INVENTED_TEMPLATES", "8"))  # for each shape
TYPES = {"title": "string", "shelf": "string", "copies": "integer", "signed": "boolean", "genres": "array"}
SCHEMA = {"type": "object", "properties": {key: {"type": kind} for key, kind in TYPES.items()}}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in ("lend", "stock.count")
]
LEND = {
    "title": 'The "Owl" <2> {a}, [b]\n\tend\\ ø',
    "shelf": "012",
    "copies": 3,
    "signed": True,
    "genres": ["a b"],
}
TURNS = [
    ("It is on loan.", []),
    ("", [("lend", LEND), ("stock.count", {"copies": 1}), ("lend", {"shelf": "B"})]),
    ("One moment.", [("stock.count", {})]),
]


def streamed(family, text, asked, cuts):
    repairer = Repairer(family, TOOLS, request={} if asked is None else {"thinking": asked})
    events, at = [], 0
    while at < len(text):
        size = cuts.randint(1, 12)
        events += repairer.feed(text[at : at + size])
        at += size
    events += repairer.finish()

    def joined(kind, index=None):
        return "".join(
            e.text for e in events if type(e) is kind and getattr(e, "index", None) == index
        ).strip()

    calls = [(e.name, json.loads(joined(CallArgs, e.index))) for e in events if type(e) is CallStart]
    return joined(Reasoning), joined(Text), calls


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("shape", SHAPES)
def test_an_invented_model_is_read_back(shape, seed):
    model = Invented(shape, seed)
    job = Job({"default": model.template})
    lesson = learn(LocalRender(job.templates, {}), job)
    assert lesson.profile, (lesson.faults, model.reply(True, "R", "", TURNS[1][1][1:]))
    family, cuts = load_profiles(()).learned(lesson.profile), random.Random(seed)
    for asked in (None, True, False):
        for content, calls in TURNS:
            text = model.reply(asked, "Look it up.", content, calls)
            reasoning = "Look it up." if model.thinks(asked) else ""
            assert streamed(family, text, asked, cuts) == (reasoning, content, calls), (text, lesson.profile)
