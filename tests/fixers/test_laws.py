"""The laws of repair, on random replies made of markers, JSON and broken pieces of both."""

import json
from dataclasses import replace

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from proxy.events import CallArgs, CallFragment, Finish, Reasoning, Text
from proxy.fixers.chain import FIXER_NAMES
from proxy.formats.catalog import FAMILIES
from proxy.turn import Turn
from tests.fixers.harness import Reply, chain_for, cut, fold, play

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
DROPS = {"trailing_text", "echo", "malformed_markup", "residue", "tool_choice", "unknown_tool"}
OPENINGS = ["", "", "{", '{"s": "', '```json\n{"s": "', '[{"name": "run", "parameters": {"s": "', "</think>"]


def some_turn(rng):
    choice = rng.choice(["auto", "auto", "auto", "none", "required", "named"])
    return Turn(
        rng.choice(list(FAMILIES.values())),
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


def some_sizes(rng):
    return rng.choice([[1], [rng.randint(1, 12) for _ in range(5)]])


def as_a_client_reads(events):
    reply = Reply(finish=events[-1].reason)
    for event in events[:-1]:
        if type(event) is Text:
            reply.content += event.text
        elif type(event) is Reasoning:
            reply.reasoning += event.text
        elif event.index == len(reply.calls):
            reply.calls.append([event.name, event.text])
            reply.ids.append(event.id)
        else:
            reply.calls[event.index][0] += event.name or ""
            reply.calls[event.index][1] += event.text
            reply.ids[event.index] += event.id or ""
    return reply


@law
@given(seeds)
def test_chunking_is_invisible(rng):
    for turn, events, config in rounds(rng):
        chain, repairs = chain_for(turn, **config)
        pieces = play(turn, cut(events, some_sizes(rng)), **config)
        assert pieces == fold(chain.feed(events)), (turn, events, config)
        assert pieces.repairs == repairs, (turn, events, config)


@law
@given(seeds)
def test_no_change_goes_uncounted(rng):
    for turn, events, config in [*rounds(rng), *[(some_turn(rng), some_faulty_fragments(rng), {})] * 2]:
        chain, repairs = chain_for(turn, **config)
        fed, out = [], []
        for event in cut(events, some_sizes(rng)):
            fed.append(event)
            out += chain.feed([event])
            if not repairs:
                for channel in (Text, Reasoning):
                    sent, came = ("".join(e.text for e in es if type(e) is channel) for es in (out, fed))
                    assert came.startswith(sent), (turn, events, config)
        reply = fold(out)
        if not repairs:
            original = as_a_client_reads(events)
            assert (reply, reply.ids) == (original, original.ids), (turn, events, config)


@law
@given(seeds)
def test_no_text_is_lost(rng):
    """Only a call's header, an echo and text behind a JSON answer could take the character counted here."""
    for turn, events, config in [*rounds(rng), (some_turn(rng), some_faulty_fragments(rng), {})]:
        turn = replace(turn, include_reasoning=True, parallel_calls=True)
        reply = play(turn, cut(events, some_sizes(rng)), max_held_chars=rng.choice([8, 10_000]), **config)
        if not {kind for _, kind in reply.repairs} & DROPS:
            came = "".join(event.text for event in events[:-1])
            assert repr(reply).count("潮") == came.count("潮"), (turn, events, config)


@law
@given(seeds)
def test_a_lane_keeps_its_promise(rng):
    for turn, events, config in rounds(rng):
        (slow, slow_repairs), (fast, fast_repairs) = chain_for(turn, **config), chain_for(turn, **config)
        for event in cut(events, [rng.randint(3, 30)]):
            slow_out, fast_out = slow.feed([event]), fast.feed([event])
            assert [getattr(e, "text", type(e)) for e in slow_out] == [
                getattr(e, "text", type(e)) for e in fast_out
            ]
            lane = None if type(event) is Finish or rng.random() < 0.5 else slow.lane(event)
            if lane is None:
                continue
            tokens = [piece for piece in PIECES if not set(piece) & set(lane.stops)]
            skipped = rng.choices(tokens + ["\\n", '\\"', "\\\\"] * 3 * lane.passes_escapes, k=3)
            counted = slow_repairs.copy()
            for token in skipped:
                promised = CallArgs(lane.call_index, token) if lane.output is CallArgs else lane.output(token)
                assert slow.feed([replace(event, text=token)]) == [promised], (turn, events, config, skipped)
            fast.feed([replace(event, text="".join(skipped))])
            assert slow_repairs == fast_repairs == counted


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


@settings(law, max_examples=80)
@given(prose, prose, st.lists(objects, min_size=1, max_size=3), seeds)
def test_kimi_markup_is_read_back(thought, answer, calls, rng):
    texts = [json.dumps(arguments, ensure_ascii=False) for arguments in calls]
    markup = "".join(f"{CALL}functions.ls:{n}{ARGS}{text}{END}" for n, text in enumerate(texts))
    events = [Text(f"{thought}</think>{answer}{SECTION}{markup}{SECTION_END}<|im_end|>"), Finish("stop")]
    reply = play(Turn(FAMILIES["kimi-k2.5"], TOOLS), cut(events, some_sizes(rng)))
    assert reply == Reply(thought, answer, [["ls", text] for text in texts], "tool_calls")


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
