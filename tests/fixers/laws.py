"""The laws that hold for any reply at all. Each checks one turn, its events and its settings."""

import json
from dataclasses import replace

from proxy.events import CallArgs, Finish, Reasoning, Text
from tests.fixers.harness import Reply, chain_for, cut, fold, play

# The repairs that may drop more than markers.
DROPS = {
    *("trailing_text", "echo", "residue", "tool_choice", "ruled_out", "unknown_tool"),
    *("malformed_markup", "malformed_header", "cut_header"),
}
TOKENS = [*"<[]{}()\"'\\:,; \n\t`", "word", "潮", "\\n", '{"s": "', "```json\n", "<|", "</think>", "to=", "7"]
TOKENS += ["<div", '["', "<\n", "[BOS]", "`x"]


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


def chunking_is_invisible(rng, turn, events, config):
    chain, repairs = chain_for(turn, **config)
    pieces = play(turn, cut(events, some_sizes(rng)), **config)
    whole = fold(chain.feed(events))
    assert (pieces, pieces.doubts) == (whole, whole.doubts), (turn.family.name, events)
    assert pieces.repairs == repairs, (turn.family.name, events)


def no_change_goes_uncounted(rng, turn, events, config):
    chain, repairs = chain_for(turn, **config)
    fed, out = [], []
    for event in cut(events, some_sizes(rng)):
        fed.append(event)
        out += chain.feed([event])
        if not repairs:
            for channel in (Text, Reasoning):
                sent, came = ("".join(e.text for e in es if type(e) is channel) for es in (out, fed))
                assert came.startswith(sent), (turn.family.name, events)
    reply = fold(out)
    if not repairs:
        original = as_a_client_reads(events)
        assert (reply, reply.ids) == (original, original.ids), (turn.family.name, events)


def no_text_is_lost(rng, turn, events, config):
    """It follows a character that no marker holds."""
    turn = replace(turn, include_reasoning=True, parallel_calls=True)
    reply = play(turn, cut(events, some_sizes(rng)), max_held_chars=rng.choice([8, 10_000]), **config)
    if not {kind for _, kind in reply.repairs} & DROPS:
        came = "".join(event.text for event in events[:-1])
        went = repr([reply.reasoning, reply.content, reply.calls])
        assert went.count("潮") == came.count("潮"), (turn.family.name, events)


def as_promised(lane, tokens):
    held = ""
    for token in tokens:
        text = held + token
        unpaired = text.replace("\\\\", "..")
        held = lane.holds if unpaired.endswith(lane.holds) else ""
        text = text.removesuffix(held)
        yield json.dumps(text, ensure_ascii=False)[1:-1] if lane.quotes else text


def a_lane_keeps_its_promise(rng, turn, events, config):
    (slow, slow_repairs), (fast, fast_repairs) = chain_for(turn, **config), chain_for(turn, **config)
    fed = [turn.family.name]
    for event in cut(events, [rng.randint(3, 30)]):
        fed.append(event)
        slow_out, fast_out = slow.feed([event]), fast.feed([event])
        assert [getattr(e, "text", type(e)) for e in slow_out] == [
            getattr(e, "text", type(e)) for e in fast_out
        ]
        lane = None if type(event) is Finish or rng.random() < 0.5 else slow.lane(event)
        if lane is None:
            continue
        tokens = [piece for piece in TOKENS if not any(s in piece or piece[-1] == s[0] for s in lane.stops)]
        runs = [[token] for token in tokens]
        if lane.passes_escapes:
            runs += [["\\n"], ['\\"'], ["\\\\"], ["\\", "n"], ["\\t\\", '"'], ["\\", "\\"]] * 2
        if lane.holds in tokens:
            runs += [[lane.holds], [lane.holds * 2]] * 5
        skipped = [token for run in rng.choices(runs, k=3) for token in run]
        fed.append(skipped)
        counted = slow_repairs.copy()
        for token, text in zip(skipped, as_promised(lane, skipped), strict=True):
            promised = CallArgs(lane.call_index, text) if lane.output is CallArgs else lane.output(text)
            assert slow.feed([replace(event, text=token)]) == [promised] * bool(text), fed
        fast.feed([replace(event, text="".join(skipped))])
        assert slow_repairs == fast_repairs == counted, fed


ALL = (chunking_is_invisible, no_change_goes_uncounted, no_text_is_lost, a_lane_keeps_its_promise)
