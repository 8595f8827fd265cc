"""The laws of repair, on random replies made of markers, JSON and broken pieces of both."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from proxy.catalog.profiles import FAMILIES, GENERIC
from proxy.events import CallFragment, Finish, Reasoning, Text
from proxy.request.options import FIXER_NAMES
from proxy.request.turn import Turn
from tests.fixers import laws
from tests.fixers.harness import cut, play
from tests.fixers.laws import as_a_client_reads, some_sizes

law = settings(max_examples=300, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
seeds = st.randoms(use_true_random=True)

SECTION, CALL, ARGS = "<|tool_calls_section_begin|>", "<|tool_call_begin|>", "<|tool_call_argument_begin|>"
END, SECTION_END = "<|tool_call_end|>", "<|tool_calls_section_end|>"
PROPERTIES = {"s": {"type": "string"}, "n": {"type": "integer"}, "l": {"type": "array"}}
TOOLS = {"run": {"properties": PROPERTIES, "required": ["s"]}, "ls": {}}
PIECES = [
    *(
        SECTION,
        CALL,
        ARGS,
        END,
        SECTION_END,
        "<think>",
        "</think>",
        "</think>",
        "<|im_end|>",
        "[EOS]",
        "[BOS]",
    ),
    *(f"{SECTION}{CALL}functions.run:0{ARGS}", f"{CALL}functionsls1{ARGS}", f"{CALL}functions.gone:2{ARGS}"),
    *(
        "functions.run:0",
        f"{END}{SECTION_END}",
        "<",
        "<|tool_",
        "</thi",
        "[",
        "]",
        "{",
        "}",
        '"',
        "\\",
        ":",
        ",",
    ),
    *(
        '{"s": "',
        '{"s": "',
        '{"n": "',
        '{"s": 12',
        '{"l": "',
        '"}',
        '"}',
        "{}",
        '{"s": "x"}',
        "7",
        "true",
        "\\n",
    ),
    *('[{"name": "run", "parameters": ', '{"name": "ls"}', '{"arguments": {}, "name": "run"}', "}]"),
    *("```", "```json\n", "\n```", " ", "\n", "\t", "KQ-20", "word", "潮", "潮", "潮"),
]
OPENINGS = ["", "", "{", '{"s": "', '```json\n{"s": "', '[{"name": "run", "parameters": {"s": "', "</think>"]


def some_turn(rng):
    choice = rng.choice(["auto", "auto", "auto", "none", "required", "named"])
    return Turn(
        rng.choice([*FAMILIES.values(), *[FAMILIES["kimi-k2"], FAMILIES["kimi-k2.5"], GENERIC] * 12]),
        tools=rng.choice([TOOLS, TOOLS, TOOLS, {}]),
        tool_choice=choice,
        named_tool="run" if choice == "named" else None,
        parallel_calls=rng.random() < 0.9,
        thinking=rng.choice([None, True, False]),
        separate_reasoning=rng.random() < 0.85,
        include_reasoning=rng.random() < 0.9,
        constraint=rng.choice([None, None, None, "json", "json", "regex", "grammar"]),
        regex=rng.choice([r"KQ-\d+", r"[a-z\s]+", "("]),
        engine_splits_reasoning=rng.random() < 0.3,
    )


def some_text(rng):
    return rng.choice(OPENINGS) + "".join(rng.choices(PIECES, k=rng.randint(1, 9)))


def some_events(rng):
    events = [Reasoning(some_text(rng))] if rng.random() < 0.3 else []
    if rng.random() < 0.9:
        events.append(Text(some_text(rng)))
    for index in range(rng.choice([0, 0, 1, 2])):
        events.append(CallFragment(index, f"id{index}", rng.choice(["run", "ls"]), ""))
        events.append(CallFragment(index, None, None, some_text(rng)))
    if rng.random() < 0.15:
        events.append(Text(some_text(rng)))
    return [*events, Finish(rng.choice(["stop", "stop", "tool_calls", "length", None]))]


def some_faulty_fragments(rng):
    texts = ["", "", '{"s": "', "潮", '"}', "{}"]
    fields = ([None, 0, 0, 1, 3], [None, None, "a", "b"], [None, None, "run", "ls", "r", "un"], texts)
    return [*(CallFragment(*map(rng.choice, fields)) for _ in range(rng.randint(1, 6))), Finish("tool_calls")]


def some_settings(rng):
    return {"disable_fixer": tuple(name for name in FIXER_NAMES if rng.random() < 0.07)}


def rounds(rng):
    """Drawing an example costs more than checking one, so each seed makes several."""
    return ((some_turn(rng), some_events(rng), some_settings(rng)) for _ in range(8))


@pytest.mark.parametrize("holds", laws.ALL)
@settings(law, max_examples=120)
@given(rng=seeds)
def test_law(holds, rng):
    for case in rounds(rng):
        holds(rng, *case)


@law
@given(seeds)
def test_faulty_fragments_are_counted_and_lose_nothing(rng):
    for holds in (laws.no_change_goes_uncounted, laws.no_text_is_lost):
        holds(rng, some_turn(rng), some_faulty_fragments(rng), {})


scalars = st.none() | st.booleans() | st.integers() | st.text() | st.sampled_from(PIECES)
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=5
)
objects = st.dictionaries(st.text(max_size=3), values, max_size=3)
prose = st.text("ab <[|>\n`{", max_size=20).map("x{}x".format)


@settings(law, max_examples=80)
@given(st.sampled_from(list(FAMILIES.values())), prose, prose, st.lists(objects, max_size=2), seeds)
def test_clean_traffic_is_unchanged_and_uncounted(family, thought, answer, calls, rng):
    events = [Reasoning(thought), Text(answer)]
    for index, arguments in enumerate(calls):
        events.append(CallFragment(index, f"functions.ls:{index}", "ls", ""))
        events.append(CallFragment(index, None, None, json.dumps(arguments, indent=rng.choice([None, 1]))))
    events.append(Finish("tool_calls" if calls else "stop"))
    reply = play(
        Turn(family, TOOLS, engine_splits_reasoning=rng.random() < 0.5), cut(events, some_sizes(rng))
    )
    assert (reply, reply.repairs) == (as_a_client_reads(events), {})


def spells(before, after):
    """Whether `after` is `before`, or holds exactly what it held in another type."""
    if type(before) is type(after):
        if isinstance(before, dict):
            return list(before) == list(after) and all(spells(before[key], after[key]) for key in before)
        if isinstance(before, list):
            return len(before) == len(after) and all(map(spells, before, after))
        return before == after
    if isinstance(after, str):
        return after == json.dumps(before)
    if isinstance(after, list) and len(after) == 1 and spells(before, after[0]):
        return not isinstance(before, list | dict)
    try:
        return isinstance(before, str) and spells(json.loads(before), after)
    except ValueError:
        return False


types = st.sampled_from(["string", "integer", "number", "boolean", "null", "array", "object"])
schemas = st.recursive(
    st.fixed_dictionaries({"type": types | st.lists(types, max_size=2)}) | values | st.just({"$ref": "#"}),
    lambda inner: st.one_of(
        st.fixed_dictionaries({"type": st.just("array"), "items": inner}),
        st.fixed_dictionaries({"additionalProperties": inner}),
        st.dictionaries(st.sampled_from(["anyOf", "allOf", "enum"]), st.lists(inner, max_size=2)),
    ),
    max_leaves=3,
)


@law
@given(schemas, values | values.map(json.dumps) | st.from_regex(r"[-+ ]?[0-9.e]{1,4}", fullmatch=True))
def test_coercion_is_lossless(schema, value):
    turn = Turn(FAMILIES["generic"], {"f": {"properties": {"v": schema}, "required": ["v"]}})
    text = json.dumps({"v": value})
    events = [CallFragment(0, "a", "f", ""), CallFragment(0, None, None, text), Finish("tool_calls")]
    reply = play(turn, cut(events, [2]))
    assert spells(value, json.loads(reply.calls[0][1])["v"])
    assert bool(reply.repairs) == (reply.calls[0][1] != text)
