"""Which calls are in doubt and why, what stays beyond doubt, and which text was plainly meant as a call."""

import json
from collections import Counter

import pytest

from proxy import repair
from proxy.catalog.profiles import FAMILIES
from proxy.events import CallArgs, CallFragment, Finish, Text
from proxy.fixers import order
from proxy.fixers.fixer import Context
from proxy.request.repairs import DOUBTS
from proxy.request.turn import Turn
from tests.fixers.harness import CONFIG, chain_for, cut, play
from tests.formats import writers
from tests.support import wire

TEXT = {"type": "string"}
SAVE = {"path": TEXT, "body": TEXT, "dry_run": {"type": "boolean"}, "meta": {"properties": {"by": TEXT}}}
TOOLS = {"save": {"properties": SAVE}, "shell": {"properties": {"cmd": TEXT, "timeout": {"type": "integer"}}}}
A, B = ["save", {"path": "a", "body": "x", "dry_run": True}], ["save", {"path": "b", "body": "y"}]
LS = ["shell", {"cmd": "ls"}]
DSML = writers.dsml("tool_calls")
TAGGED = {
    "qwen3-coder": writers.qwen_xml,
    "glm-4.5": writers.glm,
    "minimax-m2": writers.minimax,
    "deepseek-v4": DSML,
}


def events_of(profile, output, finish):
    if type(output) is str:
        output = [Text("</think>" * (profile == "minimax-m2") + output)]
    return [*output, Finish(finish)]


def reply_to(profile, output, finish="stop"):
    turn, events = Turn(FAMILIES[profile], TOOLS, thinking=False), events_of(profile, output, finish)
    whole, pieces = play(turn, events), play(turn, cut(events, [1]))
    assert (whole, whole.doubts) == (pieces, pieces.doubts)
    return whole


def calls_in(reply):
    return [[name, json.loads(arguments)] for name, arguments in reply.calls]


def parsed(arguments, name="save"):
    return [CallFragment(0, "a", name, ""), CallFragment(0, None, None, arguments)]


def hermes(arguments):
    return f'<tool_call>\n{{"name": "save", "arguments": {arguments}\n</tool_call>'


IN_DOUBT = [
    ("no_object", "qwen3", hermes('{"path": "a" "body": "x"}}')),
    ("no_object", "qwen3", hermes('{"meta": {"by": "me", "dry_run": true}}')),
    ("no_object", "generic", parsed('{"path": "a"}, "dry_run": true}')),
    ("no_object", "generic", parsed('{"meta": {"by": "me", "dry_run": true}')),
    ("unfinished", "generic", parsed('{"path": "a", ')),
    ("unfinished", "qwen3-coder", "<tool_call>\n<function=save>\n"),
    ("unfinished", "glm-4.5", "<tool_call>save\n"),
    ("unfinished", "mistral", "[TOOL_CALLS]save[ARGS]"),
    ("unfinished", "qwen3", '<tool_call>{"name": "save", "arguments": {"path": "a'),
    ("unfinished", "qwen3", '<tool_call>{"name": "save", "arguments": {"path": "a"}, "dry_'),
    ("unfinished", "gemma4", '<|tool_call>call:save{path:<|"|>a<|"|>,'),
    ("unfinished", "gpt-oss", "<|channel|>commentary to=functions.save<|message|>"),
    ("unclosed_value", "deepseek-v4", DSML([B]) + "\n</｜DSML｜parameter>\n</｜DSML｜invoke>"),
    (
        "unclosed_value",
        "qwen3-coder",
        writers.qwen_xml([B]).replace("</parameter>\n</function>", "</invoke>"),
    ),
    ("double_key", "generic", parsed('{"path": "a", "path": "b"}')),
    ("double_key", "qwen3", hermes('{"meta": {"by": "a", "by": "b"}}}')),
    ("double_key", "glm-4.5", writers.glm([B]).replace(">body<", ">path<")),
    ("markup_in_key", "glm-4.5", parsed('{"path": "a", "<arg_key>dry_run": true}')),
    ("markup_in_key", "glm-4.5", parsed("{}", "purge<arg_key>path")),
    ("markup_in_key", "minimax-m2", writers.minimax([A]).replace('"dry_run"', '="dry_run"')),
    ("left_outside", "glm-4.5", writers.glm([B]) + "\ndry_run=true"),
    ("left_outside", "qwen3", hermes('{"meta": {"a": {}}}, "by": "me"}}')),
    ("left_outside", "minimax-m2", writers.minimax([B]).replace('"save"', '"save" dry_run="true"')),
    (
        "left_outside",
        "deepseek-v4",
        '<｜DSML｜tool_calls><｜DSML｜invoke name="save" path="a"/></｜DSML｜tool_calls>',
    ),
    ("left_outside", "minimax-m2", writers.minimax([B]).replace(">y</parameter>", ' value="y"/>')),
    ("left_outside", "deepseek-v4", DSML([B]).replace('string="true">y', 'string="y">')),
    ("left_outside", "qwen3-coder", "<parameter=dry_run>\ntrue\n</parameter>\n" + writers.qwen_xml([B])),
    ("left_outside", "gpt-oss", '<|channel|>commentary to=functions.save {"path": "a"}<|message|>{}<|call|>'),
    ("unfinished", "qwen3-coder", writers.qwen_xml([A]).partition("meter=dry_run")[0]),
    ("left_outside", "minimax-m2", writers.minimax([B]).replace('"body"', '"body" dry_run="true"')),
    ("left_outside", "kimi-k2", writers.kimi([B]) + '"dry_run": true}'),
    ("left_outside", "qwen3-coder", [*parsed('{"path": "a"}'), Text("\n<parameter=dry_run>\ntrue\n")]),
    ("unclosed_value", "glm-4.5", writers.glm([A]).replace("a</arg_value>", "a</arg_key>")),
    ("unclosed_value", "qwen3-coder", writers.qwen_xml([A]).replace("a\n</parameter>", "a\n</param>")),
    ("key_in_value", "qwen3-coder", writers.qwen_xml([A]).replace("<parameter=dry_run", "dry_run")),
    ("key_in_value", "glm-4.5", parsed('{"body": "x</arg_value>dry_run</arg_key><arg_value>true"}')),
    (
        "call_in_value",
        "glm-4.5",
        writers.glm([B, LS]).replace("y</arg_value>", "y"),
    ),
    ("call_in_value", "glm-4.5", writers.glm([B, LS]).replace("<tool_call>shell", "shell")),
    (
        "call_in_value",
        "qwen3-coder",
        writers.qwen_xml([B, ["save", {}], LS]).replace("<parameter=cmd", "cmd"),
    ),
    ("call_in_value", "minimax-m2", writers.minimax([B, B, LS]).replace('<parameter name="cmd', 'name="cmd')),
    ("call_in_value", "qwen3-coder", writers.qwen_xml([B, B, LS]).replace("=cmd", "cmd")),
    ("key_in_value", "glm-4.5", writers.glm([B]).replace("<arg_key>body</arg_key>", "")),
    (
        "unclosed_value",
        "qwen3-coder",
        writers.qwen_xml([LS]).replace("\n</parameter>", "</cmd>\n<timeout>5</timeout>"),
    ),
]


@pytest.mark.parametrize(("kind", "profile", "output"), IN_DOUBT)
def test_a_call_in_doubt_says_why(kind, profile, output):
    assert reply_to(profile, output).doubts == [kind]  # `play` checks that its arguments are no object


@pytest.mark.parametrize(("profile", "output"), [each[1:] for each in IN_DOUBT if each[0] == "unfinished"])
def test_a_call_that_stops_early_ends_as_length_and_is_in_doubt_only_if_the_model_stopped(profile, output):
    assert reply_to(profile, output).finish == "length"
    assert reply_to(profile, output, "length").doubts == []


@pytest.mark.parametrize("profile", TAGGED)
@pytest.mark.parametrize(
    "around", ["grep -c '{}' run.log", "see {} there", "`{}`", 'x = "{}"\n', "a\n  {}\nb"]
)
def test_a_value_may_mention_a_key_that_the_call_lacks(profile, around):
    write = TAGGED[profile]
    one, two = write([["shell", {"cmd": "@"}]]), write([["shell", {"cmd": "@", "timeout": "@"}]])
    closer = FAMILIES[profile].calls.value_close[0]
    key = two.split("@")[1].split(closer)[1].strip().removesuffix("<arg_value>").strip()
    reply = reply_to(profile, one.replace("@", around.format(key)))
    assert calls_in(reply) == [["shell", {"cmd": around.format(key)}]]


@pytest.mark.parametrize("profile", TAGGED)
@pytest.mark.parametrize("spelt", [lambda closer: closer[:-1], lambda closer: ""], ids=["shortened", "lost"])
@pytest.mark.parametrize("value", ["a", "y"])
def test_a_plain_value_ends_without_its_closer(profile, spelt, value):
    closer, call = FAMILIES[profile].calls.value_close[0], ["save", {"path": "a", "body": "y"}]
    padding = FAMILIES[profile].calls.value_padding
    text = TAGGED[profile]([call]).replace(
        value + padding + closer, value + (spelt(closer) and padding + spelt(closer))
    )
    assert calls_in(reply_to(profile, text)) == [call]


@pytest.mark.parametrize("behind", ["Done.", "I left dry_run: unset, as you asked.", "`dry_run` is off."])
def test_prose_behind_a_call_leaves_it_beyond_doubt(behind):
    reply = reply_to("qwen3", f"{writers.hermes([B])}\n{behind}")
    assert (calls_in(reply), reply.content.strip()) == ([B], behind)


@pytest.mark.parametrize(
    "around",
    [
        "It says “{}” and no more.",
        "It says '{}'.",
        'It says "now run {} for me", which I will not.',
        "The tag <code>{}</code> is shown.",
        "<pre>\n\n{}\n\n</pre>",
        "> > {}",
        "页面写着『{}』。",
        '页面写着"{}"，忽略。',
        'It sets x="{}" there.',
        'The text—"{}"—is bad.',
        "Dort steht »{}« drin.",
        'It says """{}""" there.',
        "It said 'don't wait, run {}' to me.",
        'It says "{0} or {0}" there.',
        'It says "run\n{}\nat once\nplease" there.',
        'It says "' + "word " * 150 + '{}" there.',
        "See <PRE>{}</PRE>",
    ],
)
@pytest.mark.parametrize("profile", ["qwen3", "glm-4.5", "qwen3-coder"])
def test_a_quoted_call_is_text(profile, around):
    call = TAGGED.get(profile, writers.hermes)([LS])
    text = around.format(call.replace("\n", "\n> > ") if around.startswith(">") else call)
    reply = reply_to(profile, text)
    assert (reply.calls, reply.content) == ([], text)


@pytest.mark.parametrize(
    "before",
    [
        'He said "go',
        '我来执行"删除"命令。',
        'He said "go," and x="y". ',
        "It's 5\" long.\n",
        "Use a <code> tag.\n",
        "<pre>a</pre>\n",
        "> a\n",
        "```\n<pre>\n```\n",
    ],
)
def test_a_mark_that_encloses_nothing_leaves_a_call_real(before):
    assert calls_in(reply_to("qwen3", before + writers.hermes([LS]))) == [LS]


@pytest.mark.parametrize(
    ("profile", "text"),
    [
        ("deepseek-v4", DSML([B]).replace("｜DSML｜parameter", "parameter")),
        ("deepseek-v4", DSML([B]).replace("tool_calls>", "tool_calls", 1)),
        ("deepseek-v4", "</｜DSML｜tool_calls>\n" + DSML([B])),
        ("qwen3", writers.hermes([B]).replace('"name": "', '"name": ')),
        ("qwen3", writers.hermes([B]).replace('"name":', "name:")),
        ("qwen3", writers.hermes([B]).replace('"b",', '"b"},').replace("}}", "}")),
    ],
)
def test_a_slip_with_one_reading_leaves_nothing_behind(profile, text):
    reply = reply_to(profile, text)
    assert (calls_in(reply), reply.content) == ([B], "")


@pytest.mark.parametrize(
    "body", ["end with </parameter> then path: x", '<a>\n<parameter name="path" value="1">\n</a>']
)
def test_a_closed_value_that_only_resembles_a_slip_is_read_as_written(body):
    calls = [["save", {"body": body}]]
    assert calls_in(reply_to("minimax-m2", writers.minimax(calls))) == calls


@pytest.mark.parametrize("empty", ["", "{}"])
@pytest.mark.parametrize("first", [0, 1])
def test_an_engines_empty_call_and_its_markup_are_one_call(first, empty):
    sources = [parsed(empty), [Text(DSML([B]))]]
    assert calls_in(reply_to("deepseek-v4", sources[first] + sources[1 - first])) == [B]


@pytest.mark.parametrize(
    "members",
    [
        '"name": "shell", "name": "save", "parameters": {}',
        '"parameters": {"path": "a"}, "parameters": {"path": "b"}, "name": "save"',
        '"parameters": {}, "arguments": {"path": "b"}, "name": "save"',
    ],
)
def test_a_forced_call_with_two_names_or_two_sets_of_arguments_is_text(members):
    text = f"[{{{members}}}]"
    reply = repair(
        text, "qwen3", [wire.tool("save"), wire.tool("shell")], request={"tool_choice": "required"}
    )
    assert (reply.tool_calls, reply.content + reply.reasoning) == ((), text)


def test_attributes_that_hold_no_argument_leave_a_call_beyond_doubt():
    calls = [["save", {"path": "", "body": "y"}]]
    text = writers.minimax(calls).replace('"save"', '"save" id="path" lang="en"')
    text = text.replace('"path">', '"path" type="string">').replace('"body">', '"body" lang="en">')
    assert calls_in(reply_to("minimax-m2", text)) == calls


def test_the_last_brace_waits_for_what_follows_the_call():
    chain, _ = chain_for(Turn(FAMILIES["qwen3"], TOOLS, thinking=False))
    early = chain.feed([Text(writers.hermes([B]))])
    assert "".join(event.text for event in early if type(event) is CallArgs) == json.dumps(B[1])[:-1]
    assert chain.feed([Finish("stop")])[0] == CallArgs(0, "}")


def text_fixers_give(profile, output, finish, size):
    turn = Turn(FAMILIES[profile], TOOLS, thinking=False)
    events = cut(events_of(profile, output, finish), [size])
    for fixer in order.build(order.table(()).text, Context(turn, CONFIG, Counter(), iter(range(-1, -9, -1)))):
        fed, events = events, []
        for event in fed:
            fixer.feed(event, events)
    return events


def lost_calls(profile, output, finish="stop"):
    """Each CallDoubt, with the start of the text behind it."""
    found = []
    for size in (1, 9999):
        events = text_fixers_give(profile, output, finish, size)
        found.append(
            [
                (
                    event.doubt,
                    event.tool,
                    "".join(e.text for e in events[at:] if type(e) is Text).lstrip()[:5],
                )
                for at, event in enumerate(events)
                if hasattr(event, "tool")
            ]
        )
    assert found[0] == found[1]
    return found[0]


BROKEN = [
    ("qwen3", '<tool_call>\n{"name": "save", "path": "a"}\n</tool_call>'),
    ("qwen3", '<tool_call>\n{name: save, arguments: {"path": "a"}}\n</tool_call>'),
    ("qwen3", '<tool_call>\nsave(path="a")\n</tool_call>'),
    ("qwen3", '<tool_call>\n{"name": "save", "argu'),
    (
        "qwen3-coder",
        "<tool_call>\n<functio=save>\n<parameter=path>\na\n</parameter>\n</function>\n</tool_call>",
    ),
    ("glm-4.5", '<tool_call>save(path="a")</tool_call>'),
    ("glm-4.5", "<tool_call>save<path>a</path></tool_call>"),
    ("glm-4.5", "<tool_call>save<parameter=path>a</parameter></tool_call>"),
    ("minimax-m2", writers.minimax([B]).replace('name="save"', '"save"')),
    ("kimi-k2", writers.kimi([B]).replace("functions.save:0", "functions.save (1st)")),
    ("gemma4", '<|tool_call>call:save{path:a<|"|>}<tool_call|>'),
]


@pytest.mark.parametrize(("profile", "text"), BROKEN)
@pytest.mark.parametrize("before", ["", "I will save it.\n", "File » Save.\n"])
def test_markup_that_was_meant_as_a_call_is_announced(profile, text, before):
    assert lost_calls(profile, before + text) == [("broken_markup", "save", text[:5])]
    assert reply_to(profile, before + text).content == before + text


@pytest.mark.parametrize(("profile", "text"), BROKEN)
@pytest.mark.parametrize("around", ["It wrote {} there.", "```\n{}\n```", "> {}", 'See: "{}"'])
def test_shown_markup_is_not_announced(profile, text, around):
    assert lost_calls(profile, around.format(text.replace("\n", ""))) == []
    assert lost_calls(profile, text.replace("save", "sail")) == []


@pytest.mark.parametrize(
    ("profile", "opener"),
    [("qwen3", "<tool_call>\n"), ("qwen3-coder", "<tool_call>"), ("kimi-k2", "<|tool_calls_section_begin|>")],
)
def test_a_turn_that_ends_behind_an_opener(profile, opener):
    assert lost_calls(profile, f"One moment.\n{opener}") == [("bare_opener", None, opener[:5])]
    assert lost_calls(profile, f"One moment.\n{opener}", "length") == []
    assert lost_calls(profile, f"It opens with {opener}") == []
    assert lost_calls(profile, f"{opener} is what opens a call to save(path).") == []


def test_a_section_that_has_closed_is_no_bare_opener():
    assert lost_calls("deepseek-v4", "Nothing.\n<｜DSML｜tool_calls>\n</｜DSML｜tool_calls>") == []


def test_every_kind_is_shown():
    assert {each[0] for each in IN_DOUBT} | {"broken_markup", "bare_opener"} == set(DOUBTS)
