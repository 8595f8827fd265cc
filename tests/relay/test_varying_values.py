"""The fast lane gives the general path's reply when usage, logprobs and the like change with each event."""

import json
import random
import re
from unittest import mock

import pytest

from proxy.apis.routes import APIS
from proxy.attempts.rules import Attempts
from proxy.catalog.dialects import SGLANG
from proxy.catalog.profiles import FAMILIES
from proxy.catalog.target import Target
from proxy.relay.envelope import VaryingValues
from proxy.relay.intake import take_in
from proxy.request.options import Options
from proxy.request.record import Attempt, Record
from proxy.wire import frames
from tests.relay.test_fast_lane import GENERATING, REQUESTS, WRITERS, some_stream
from tests.support import wire

CHAT = APIS["/v1/chat/completions"]
KEYS = ("logprobs", "token_ids", "avg_decoded_tokens_per_iter", "usage")
ROUNDS = 18
SLOT = "value of the look-alike"
# What may stand where a value did. @ is a proper value, and % the event's own start.
LOOK_ALIKES = [
    '@,"finish_reason":"length"',
    '@,"error":{"message":"No."}',
    '@}],"error":{"message":"No."},"other":[{"a":1',
    '@},{"index":1,"delta":{"content":"Other"},"logprobs":@',
    '@,"choices":[{"index":0,"delta":{"content":"Other"}}]',
    '@,"delta":{"content":"<think>"}',
    '@,"usage":{"completion_tokens":999}',
    '@,"id":"other"',
    '{"finish_reason":"stop","error":"No.","usage":{"completion_tokens":999}}',
    '{"content":[{"token":"\\"},\\"logprobs\\":"}],"finish_reason":null}',
    "@}]}\n\n%",
    "[1,\n\n2]",
    "[1,\r2]",
    "\ufeff@",
    '{"token":"\\ud83d"}',
    '{"completion_tokens":-1,"prompt_tokens":1.0}',
    *("false", "[]", '"x"', " @ ", "NaN"),
    *("null", "", "{}", "0", "01", "1.", "[1", '"\x01"', "-Infinity", '{"a":1e400}'),
]
ENVELOPE_TEXTS = ['"},"logprobs":', '"}, "finish_reason": null, "usage": {', '"usage":{}', "content", "\x01"]


def value(key, step, rng):
    if key == "usage":
        return {"prompt_tokens": 37, "completion_tokens": step, "details": None}
    if key == "logprobs":
        return {"content": [{"token": rng.choice([*ENVELOPE_TEXTS, "重"]), "logprob": -(rng.random() ** 9)}]}
    return [step] * rng.randint(1, 3) if key == "token_ids" else 1 + rng.random()


def varied(sent, keys, rng, look_alikes=0.0, compact=True, sort_keys=False):
    """The events with a value of their own for each of `keys`."""
    style = {"separators": (",", ":") if compact else None, "ensure_ascii": False, "sort_keys": sort_keys}
    for step, event in enumerate(sent[:-1]):
        (doc,) = wire.documents(event)
        (choice,) = doc["choices"]
        odd = rng.choice(keys) if keys and rng.random() < look_alikes else None
        for key in keys:
            (doc if key == "usage" else choice)[key] = SLOT if key == odd else value(key, step, rng)
        if choice.get("delta", {}).get("content") and rng.random() < look_alikes:
            choice["delta"]["content"] += rng.choice(ENVELOPE_TEXTS)
        text = f"data: {json.dumps(doc, **style)}\n\n"
        if odd:
            other = rng.choice(LOOK_ALIKES).replace("@", json.dumps(value(odd, step, rng)))
            text = text.replace(f'"{SLOT}"', other.replace("%", text.partition(f'"{SLOT}"')[0] + "1"))
        yield text.encode()
    yield sent[-1]


def as_reads(sent, rng):
    """The same stream, with some events joined, some cut, and comments between others."""
    reads = [b""]
    for event in sent:
        at = rng.choice([0] * 8 + [len(event), len(event) - 1, rng.randrange(len(event))])
        reads[-1] += rng.choice([b""] * 20 + [b": ping\n\n"]) + event[:at]
        reads.append(event[at:])
    return [read for read in reads if read]


def relayed(sent, api, profile, parsers=False, fields=(), earlier=(), **settings):
    """After each read: what the client got, and the usage that a cut there would leave on record.

    `earlier` is the stream of a first attempt, which makes `sent` that of the second.
    """
    target = Target(SGLANG, FAMILIES[profile], splits_reasoning=parsers, parses_calls=parsers)
    options, record = Options(**settings), Record(api.name, "/", "id")
    request, steps = json.dumps({**REQUESTS[api.name], **dict(fields)}).encode(), []
    with mock.patch("os.urandom", random.Random(0).randbytes):
        prepared, _, reply = take_in(request, None, api, target, options, record)
        (attempts := Attempts()).begin(api, prepared, reply, record)
        if earlier:
            record.attempts.append(Attempt("first", 0))
            reply.feed(b"".join(earlier))
            attempts.end()
            assert attempts.go_on()
            prepared, _, reply = take_in(
                request, None, api, target, options, record, attempts.changes, attempts.output
            )
            attempts.begin(api, prepared, reply, record)
        for event in sent:
            out = reply.lane.relay(event) if reply.lane else None
            steps.append((as_values(reply.feed(event) if out is None else out), record.usage))
        out = reply.close()
        if earlier and not reply.is_final:
            attempts.recovery.end_attempt()
            out += attempts.recovery.conclude()
        steps.append(as_values(out))
    return (
        steps,
        record.repairs,
        record.token_events,
        record.finish_reasons,
        reply.error and reply.error.message,
    )


def as_values(out):
    """The lane keeps the engine's spelling of a number or an escape. Dates go."""
    lines = re.sub(rb'("(?:created|completed)_at":)\d+', rb"\g<1>0", out).split(b"\n")
    for at, line in enumerate(lines):
        try:
            lines[at] = json.loads(line.removeprefix(b"data: "))
        except ValueError:
            continue
    return lines


@pytest.mark.parametrize("api", GENERATING, ids=lambda api: api.name)
@pytest.mark.parametrize("kind", ["answer", "calls", "parsed", "damaged"])
def test_the_fast_lane_equals_the_general_path(api, kind):
    for seed in range(ROUNDS if api is CHAT else ROUNDS // 3):
        rng = random.Random(f"{api.name} {kind} {seed}")
        profile, *written = rng.choice(WRITERS)
        plain, _ = some_stream(rng, api, *written, kind)
        keys = rng.sample(KEYS, rng.choice([0, 1, 1, 1, 2, 4]))
        sent = [*varied(plain, keys, rng, rng.choice([0, 0.1, 0.2]), rng.random() < 0.7, rng.random() < 0.1)]
        if rng.random() < 0.1:
            sent = [event.replace(b"\n", b"\r\n") for event in sent]
        if rng.random() < 0.5:
            sent = as_reads(sent, rng)
        sent = sent[: rng.choice([None, None, rng.randrange(len(sent))])]
        case = {
            "parsers": kind == "parsed",
            "fields": rng.choice([{}, {}, {"request_id": "r1"}, {"include_reasoning": False}]),
            "recover": rng.choice([(), (), ("invalid_call", "empty_turn", "loop")]),
        }
        with mock.patch("proxy.relay.choice.find", return_value=None):
            general = relayed(sent, api, profile, **case)
        assert relayed(sent, api, profile, **case) == general, seed


def source_code_call():
    code = ["def", " f", "(x", "):\\", "n", " return", ' \\"', "x", '\\"\\', "n"] * 20
    opening, closing = wire.kimi_call("write", '{"text": "@"}').split("@")
    return wire.stream(*[" word"] * 50, "</think>", *opening, *code, closing)


@pytest.mark.parametrize("key", ["logprobs", "usage"])
@pytest.mark.parametrize("other", LOOK_ALIKES)
def test_a_look_alike_is_read_as_what_it_is(key, other):
    sent = [*varied(wire.stream("So", " a", " b", " c", " d"), [key], random.Random(0))]
    with mock.patch(f"{__name__}.LOOK_ALIKES", [other]):
        sent[4] = [*varied(wire.stream(" c"), [key], random.Random(0), look_alikes=1)][1]
    with mock.patch("proxy.relay.choice.find", return_value=None):
        general = relayed(sent, CHAT, "kimi-k2.5")
    assert relayed(sent, CHAT, "kimi-k2.5") == general


@pytest.mark.parametrize("api", [api for api in GENERATING if api.repaired], ids=lambda api: api.name)
@pytest.mark.parametrize("keys", [(), *zip(KEYS), KEYS], ids="+".join)
def test_source_code_is_not_parsed_and_each_usage_is_recorded(api, keys):
    sent = [*varied(source_code_call(), keys, random.Random(0))]
    with mock.patch("proxy.wire.frames.decode", wraps=frames.decode) as decode:
        steps, *_ = relayed(sent, api, "kimi-k2.5")
    assert decode.call_count < 15
    if "usage" in keys:
        assert [usage["completion_tokens"] for _, usage in steps[:-2]] == [*range(len(sent) - 1)]


@pytest.mark.parametrize("api", [api for api in GENERATING if api.repaired], ids=lambda api: api.name)
@pytest.mark.parametrize("keys", [(), ("token_ids",), ("usage",)], ids="+".join)
@pytest.mark.parametrize(
    "first",
    ["So.</think>", "So.</think>" + wire.kimi_call("write", '{"size": "big"}')],
    ids=["empty", "invalid"],
)
def test_a_second_attempt_takes_the_lane_too(api, keys, first):
    opening, closing = wire.kimi_call("write", '{"text": "@"}').split("@")
    plain = wire.stream(*(f" word{number}" for number in range(30)), opening, *"some text" * 4, closing)
    own_id = [event.replace(wire.HEADER["id"].encode(), b"second") for event in plain]
    sent = [*varied(own_id, keys, random.Random(0))]
    case = {"earlier": wire.stream(first), "recover": ("invalid_call", "empty_turn")}
    with mock.patch("proxy.relay.choice.find", return_value=None):
        general = relayed(sent, api, "kimi-k2.5", **case)
    with mock.patch("proxy.wire.frames.decode", wraps=frames.decode) as decode:
        assert relayed(sent, api, "kimi-k2.5", **case) == general
    assert decode.call_count < 20 or "usage" in keys  # which must be added to the first attempt's


def test_logprobs_that_pass_unparsed_hide_nothing():
    """Each is a proved value with characters changed, and then must still close where it did."""
    rng, passed = random.Random(0), 0
    for _ in range(3000):
        varying = VaryingValues(["logprobs"], [b""], None)
        proved = json.dumps({"content": [{"token": rng.choice(["a", "\n", "}", '"', "\\"]), "bytes": [1]}]})
        assert varying.read(proved.encode())
        at = rng.randrange(len(proved))
        other = proved[:at] + rng.choice(["", "", *'"\\}],:n1']) + proved[at + rng.randint(0, 1) :]
        if varying.read(other.encode()):
            passed += 1
            assert outline(other) == outline(proved), other
    assert passed > 300


def outline(value):
    return re.sub(r"[^][{}\"]", "", re.sub(r'"(?:[^"\\]|\\.)*"', "", value))
