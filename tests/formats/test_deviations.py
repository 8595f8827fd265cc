"""Output that departs from its family's format, and text that only resembles it."""

import pytest

from proxy.events import CallFragment, Reasoning, Text
from tests.formats import writers
from tests.formats.expecting import SAME, check

RUN, LS = [("run", {"n": 1})], [("ls", {})]
CALL_JSON = '{"name": "run", "arguments": {"n": 1}}'
DS_CALL, DS_SEP, DS_END = "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"
CALL_IN_REASONING = [
    ("qwen3-thinking", writers.hermes),
    ("qwen3.5", writers.qwen_xml),
    ("glm-5", writers.glm_compact),
]


def coder(body):
    return f"<tool_call>\n<function=run>\n{body}</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("profile", "text", "calls"),
    [
        ("qwen3", f"<tool_call>{CALL_JSON}", RUN),
        ("qwen3", f"<tool_call>{CALL_JSON[:-1]}\n</tool_call>", RUN),
        ("qwen3", f"<tool_call>{CALL_JSON}}}\n</tool_call></tool_call>\n", RUN),
        ("qwen3", f"<tool_call>{CALL_JSON}\n{CALL_JSON}</tool_call>", RUN * 2),
        ("qwen3", '<tool_call>{"name": "run", "arguments": "{\\"n\\": 1}"}</tool_call>', RUN),
        ("qwen3", '<tool_call>{"name": "ls"}</tool_call>\n<|im_end|>', LS),
        ("qwen3", '<tool_call>{"name": "gone", "arguments": {}}</tool_call>', [("gone", {})]),
        ("qwen3", '<tool_call>{"name": "run", "arguments": {"n": "1"}}</tool_call>', RUN),
        ("qwen3", f"{CALL_JSON}\n</tool_call>", RUN),
        ("llama3", "<|python_tag|>[run(n=1)]<|eot_id|>", RUN),
        ("qwen3-coder", "<function=ls>\n</function>", LS),
        ("qwen3-coder", "<tool_call>\n<function=run>\n<parameter=n>\n1\n</parameter>\n", RUN),
        ("qwen3-coder", "<tool_call><function=run><parameter=n>1</parameter></tool_call>", RUN),
        ("qwen3-coder", "<tool_call>\n<function=run>\n<parameter=n>\n1\n</tool_call>", RUN),
        ("qwen3-coder", "<function=run>\n<parameter=n>\n1\n</function><|im_end|>", RUN),
        ("qwen3-coder", '<tool_call><function="run">{"n": 1}</function></tool_call>', RUN),
        ("glm-4.5", "<tool_call>run\\n<arg_key>n</arg_key>\\n<arg_value>1</arg_value>\\n</tool_call>", RUN),
        ("glm-4.5", "<tool_call>\nls\n</tool_call>", LS),
        ("glm-4.5", "<tool_call>gone</tool_call>", [("gone", {})]),
        ("minimax-m2", "</think><invoke name='run'><parameter name=n>1</parameter></invoke>", RUN),
        ("deepseek-v3", f'{DS_CALL}function{DS_SEP}run\n```\n{{"n": 1}}\n```{DS_END}', RUN),
        ("deepseek-v3", f'{DS_CALL}function{DS_SEP}run\n{{"n": 1}}{DS_END}', RUN),
        ("deepseek-v3", f'{DS_CALL}run{DS_SEP}{{"n": 1}}{DS_END}', RUN),
        ("deepseek-v3.1", f"{DS_CALL}ls{DS_SEP}{DS_END}", LS),
        ("deepseek-v3.2", '<｜DSML｜invoke name="run">\n{"n": 1}\n</｜DSML｜invoke>', RUN),
        ("deepseek-v4", '\n\n<｜DSML｜tool_calls><｜DSML｜invoke name="ls" /></｜DSML｜tool_calls>', LS),
        ("deepseek-v3.2", writers.dsml("calls", " ")(RUN), RUN),
        ("mistral", '[TOOL_CALLS]run[CALL_ID]a1B2c3D4e[ARGS]{"n": 1}', RUN),
        ("mistral", '[TOOL_CALLS]run{"n": 1}</s>', RUN),
        ("mistral", f'[TOOL_CALLS][{CALL_JSON[:-1]}, "id": "a1B2c3D4e"}}]', RUN),
        ("mistral", "[TOOL_CALLS]gone[ARGS]{}", [("gone", {})]),
        ("llama3", f'\n{{"type": "function", {CALL_JSON[1:]};{CALL_JSON};<|eot_id|>', RUN * 2),
        ("llama3", '{"parameters": {"n": 1}, "name": "run"}', RUN),
        ("llama3", '<|python_tag|>{"name": "gone", "parameters": {}}', [("gone", {})]),
        ("llama4", CALL_JSON, RUN),
        ("llama4", " [ run( n = 1, ),\n ls(), ]\n", RUN + LS),
        ("llama4", "[run(n=1)", RUN),
        ("llama4", "[gone()]<|eot|>", [("gone", {})]),
        ("gemma4", "<|tool_call>run{ n: 1 }", RUN),
        ("gemma4", "<|tool_call>call:ls<tool_call|>", LS),
    ],
)
def test_is_a_call(profile, text, calls):
    check(profile, text, calls=calls)


@pytest.mark.parametrize(
    ("profile", "text"),
    [
        ("qwen3", CALL_JSON + " is the form."),
        ("qwen3", "Wrap it in <tool_call> and </tool_call>."),
        ("qwen3", '<tool_call>{"name": "run", "n": 1}</tool_call>'),
        ("qwen3", "<tool_call>\nrun it\n</tool_call>"),
        ("qwen3", f"As in `<tool_call>{CALL_JSON}</tool_call>`."),
        ("qwen3", f"~~~\n<tool_call>{CALL_JSON}</tool_call>\n~~~"),
        ("qwen3", f"````md\n```\n<tool_call>{CALL_JSON}</tool_call>\n```\n````"),
        ("qwen3-coder", "<function=run> opens a call."),
        ("qwen3-coder", "<function=gone>\n<parameter=n>\n1\n</parameter>\n</function>"),
        ("glm-4.5", "<tool_call> opens one\nand </tool_call> closes it."),
        ("glm-4.5", "Like so: ```\n<tool_call>ls</tool_call>\n```"),
        ("deepseek-v3.1", f"{DS_CALL}gone{DS_SEP}{{}}{DS_END}"),
        ("mistral", "[TOOL_CALLS] is a token, and [ARGS] is another."),
        ("mistral", '["[TOOL_CALLS]ls[ARGS]{}"]'),
        ("llama3", '{"name": "gone", "parameters": {}}'),
        ("llama3", '{"name": "run"}'),
        ("llama3", '{"name": "run", "description": "Runs.", "parameters": {}}'),
        ("llama3", f"Send {CALL_JSON}"),
        ("llama3", f"```json\n{CALL_JSON}\n```"),
        ("llama3", "<|python_tag|>rows = [dict(a=1)]\nprint(rows)"),
        ("llama4", '[run("positional")]'),
        ("llama4", '[run(s=__import__("os").getcwd())]'),
        ("llama4", "[run(n=1 + 1)]"),
        ("llama4", "[run(n=x) for x in y]"),
        ("llama4", "[run(l=" + "[" * 70),
        ("llama4", "[sorted(reverse=True)] is a list."),
        ("llama4", "You could send [ls()] to see."),
        ("llama4", "```python\n[ls()]\n```"),
        ("llama4", '[{"s": "[ls()]<"}]'),
        ("gemma4", "<|tool_call> opens a call."),
    ],
)
def test_stays_text(profile, text):
    check(profile, text, SAME)


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ("<parameter=s>\na\n<parameter=x>\n1\n", {"s": "a", "x": 1}),
        ("<parameter=s>a<parameter=n>1", {"s": "a", "n": 1}),
        ("<parameter=s>\nuse <parameter=KEY> here\n</parameter>\n", {"s": "use <parameter=KEY> here"}),
        (
            "<parameter=s>\n</function> ends\n</function>\n</parameter>\n",
            {"s": "</function> ends\n</function>"},
        ),
        ("<parameter=s>\n</tool_call>\n\n</parameter>\n", {"s": "</tool_call>\n"}),
        ("<parameter=s>\n\n</parameter>\n", {"s": ""}),
        ("<parameter=s>\n</parameter>\n", {"s": ""}),
        ("<parameter=s>\nnull\n</parameter>\n", {"s": "null"}),
        ('<parameter=s>\n"a"\n</parameter>\n', {"s": '"a"'}),
        ("<parameter=maybe>\nNone\n</parameter>\n", {"maybe": None}),
        ("<parameter=maybe>\n12\n</parameter>\n", {"maybe": "12"}),
        ("<parameter=b>\nFalse\n</parameter>\n", {"b": False}),
        ("<parameter=n>\nmany\n</parameter>\n", {"n": "many"}),
        ("<parameter=n>\nNaN\n</parameter>\n", {"n": "NaN"}),
        ("<parameter=x>\n70_015\n</parameter>\n", {"x": "70_015"}),
        ("<parameter=l>\n['a', True, None]\n</parameter>\n", {"l": ["a", True, None]}),
        ("<parameter=o>\n{'a': \"it's\"}\n</parameter>\n", {"o": {"a": "it's"}}),
        ("<parameter=o>\n{'a': f()}\n</parameter>\n", {"o": "{'a': f()}"}),
    ],
)
def test_raw_values(body, arguments):
    check("qwen3-coder", coder(body), calls=[("run", arguments)])


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("+1_000", 1000),
        ("-.5", -0.5),
        ("0x1f", 31),
        ("(1, 2,)", [1, 2]),
        ("{'a': (), 1: true}", {"a": [], "1": True}),
        (r"'\x1b\u6f6e\U0001f30a\ud83c\udf0a\''", "\x1b潮🌊🌊'"),
        (r"'D:\2031\apples\x64\views'", r"D:\2031\apples\x64\views"),
        (r'r"\n\""', r"\n\""),
        ('"""a\n"b" """', 'a\n"b" '),
        ("''", ""),
    ],
)
def test_python_values(written, value):
    check("llama4", f"[ls(x-y={written})]", calls=[("ls", {"x-y": value})])


def test_gemma_values():
    text = '<|tool_call>call:ls{<|"|>a b<|"|>:<|"|>}<tool_call|>\\<|"|>,c:bare word,d:"q",e:1e3}<tool_call|>'
    check("gemma4", text, calls=[("ls", {"a b": "}<tool_call|>\\", "c": "bare word", "d": "q", "e": 1e3})])


@pytest.mark.parametrize(
    ("profile", "text", "arguments"),
    [
        ("qwen3", '<tool_call>{"name": "run", "arguments": {"s": "a <', '{"s": "a <'),
        ("qwen3-coder", "<tool_call><function=run><parameter=s>\na\n</para", '{"s": "a\\n</para'),
        ("qwen3-coder", "<tool_call><function=run><parameter=l>\n[1,", '{"l": [1,'),
        ("qwen3-coder", "<tool_call><function=run><parameter=n>1</parameter><parameter=ma", '{"n": 1, "ma'),
        ("qwen3-coder", "<tool_call><function=run>\n", ""),
        ("llama4", "[run(n=1, s='a", '{"n": 1, "s": "a'),
        ("gemma4", "<|tool_call>call:run{n:1,ma", '{"n": 1, ma'),
    ],
)
def test_a_cut_call_keeps_its_unfinished_arguments(profile, text, arguments):
    check(profile, text, calls=[("run", arguments)], finish="length")


def test_text_around_calls_is_kept():
    check("qwen3", f"```\nx\n```\n<tool_call>{CALL_JSON}</tool_call> Done.", "```\nx\n```\n Done.", calls=RUN)
    check("qwen3", f"A ` tick.\n<tool_call>{CALL_JSON}</tool_call>", "A ` tick.\n", calls=RUN)
    check("llama4", "Wait. [ls()]\nDone.", "Wait. \nDone.", calls=LS)
    check("llama3", CALL_JSON + ' {"n": 2}', ' {"n": 2}', calls=RUN)
    check("mistral", "```\n[TOOL_CALLS]ls[ARGS]{}Done.", "```\nDone.", calls=LS)


@pytest.mark.parametrize(("profile", "write"), CALL_IN_REASONING)
def test_a_call_in_reasoning_counts_only_if_it_ends_the_turn(profile, write):
    call = write(RUN)
    for end in ("", "\n", "\n</think>\n\n", "<|endoftext|>"):
        check(profile, f"Hm.{call}{end}", reasoning="Hm.", calls=RUN)
    check(profile, f"Hm.{write(RUN + LS)}", reasoning="Hm.", calls=RUN + LS)
    check(profile, f"{write(LS)} No. {call}", reasoning=f"{write(LS)} No. ", calls=RUN)
    check(profile, f"Use <tool_call> now.{call}", reasoning="Use <tool_call> now.", calls=RUN)
    check(profile, f"Hm.{call}</think>No.", "No.", f"Hm.{call}")
    check(profile, f"Hm.{call}</think>{write(LS)}", reasoning=f"Hm.{call}", calls=LS)
    check(profile, f"Hm.{call} Or not.", reasoning=f"Hm.{call} Or not.")
    check(profile, f"Hm.{call}", reasoning=f"Hm.{call}", finish="length")
    check(profile, f"Hm.{call}", calls=RUN, include_reasoning=False)
    check(profile, [Reasoning(call), CallFragment(0, "a", "ls", "{}")], reasoning=call, calls=LS)


@pytest.mark.parametrize(
    ("profile", "opening", "write"),
    [
        ("deepseek-r1", "", writers.fenced),
        ("deepseek-v3.2", "", writers.dsml("function_calls")),
        ("minimax-m2", "", writers.minimax),
        ("mistral", "[THINK]", writers.mistral_compact),
        ("gemma4", "<|channel>thought\n", writers.gemma),
    ],
)
def test_reasoning_that_is_never_closed(profile, opening, write):
    check(profile, f"{opening}Hm.{write(RUN)}", reasoning="Hm.", calls=RUN, thinking=True)
    check(profile, [Reasoning(f"Hm.{write(RUN)}")], reasoning="Hm.", calls=RUN, thinking=True)


@pytest.mark.parametrize(
    ("profile", "layout", "write", "stop"), writers.FORMATS, ids=[f[0] for f in writers.FORMATS]
)
def test_markup_beside_the_engines_own_call(profile, layout, write, stop):
    parsed, on = CallFragment(0, "a", "run", '{"n": 1}'), {"engine_splits_reasoning": True}
    check(profile, [Text(write(RUN)), parsed], calls=RUN, **on)
    check(profile, [parsed, Text(write(RUN) + stop)], calls=RUN, **on)
    check(profile, [CallFragment(0, "a", "run", '{"n": 1}' + stop)], calls=RUN, **on)


@pytest.mark.parametrize(
    ("profile", "before", "after"),
    [
        ("qwen3", "<tool_call>\n", "</tool_call>"),
        ("qwen3", '<tool_call>\n{"name": "run"', "</tool_call>"),
        ("qwen3-coder", "<tool_call>\n<function=run>", "</function>\n</tool_call>"),
        ("minimax-m2", "<minimax:tool", "</minimax:tool_call>"),
        ("mistral", "[TOOL_CALLS]", "</s>"),
        ("llama4", "<|python_start|>", "<|python_end|>"),
    ],
)
def test_residue_around_the_engines_call(profile, before, after):
    events = [Text(f"Wait.{before}"), CallFragment(0, "a", "run", '{"n": 1}'), Text(after)]
    reply = check(profile, events, "Wait.", calls=RUN, engine_splits_reasoning=True)
    assert ("calls", "residue") in reply.repairs


@pytest.mark.parametrize(
    ("profile", "turn", "starts_inside"),
    [
        ("qwen3", {}, False),
        ("qwen3-thinking", {"thinking": False}, True),
        ("qwen3-coder", {"thinking": True}, False),
        ("qwen3.5", {}, True),
        ("qwen3.5", {"thinking": False}, False),
        ("qwen3.5-small", {}, False),
        ("deepseek-v3", {"thinking": True}, False),
        ("deepseek-r1", {"thinking": False}, True),
        ("deepseek-v3.1", {"thinking": True, "after_results": True}, False),
        ("deepseek-v3.2", {"thinking": True, "after_results": True}, True),
        ("deepseek-v4.1", {}, False),
        ("glm-4.5", {}, False),
        ("glm-4.7", {}, True),
        ("glm-5", {"thinking": False}, False),
        ("glm-5.3", {"thinking": False}, True),
        ("minimax-m2", {"thinking": False}, True),
        ("mistral", {"thinking": True}, False),
        ("gemma4", {"thinking": True, "after_results": True}, False),
        ("gemma4", {"prompt_tail": "<|channel>thought\n"}, True),
        ("gemma4-prefilled", {"thinking": True}, False),
        ("gemma4-prefilled", {"thinking": True, "after_results": True}, True),
        ("gemma4-prefilled", {"after_results": True}, False),
    ],
)
def test_where_output_starts(profile, turn, starts_inside):
    check(profile, "Hm.", *(("", "Hm.") if starts_inside else ("Hm.", "")), **turn)


def test_an_engine_may_reason_where_the_template_would_not():
    check("deepseek-v3.2", [Reasoning("Hm."), Text("Four.")], "Four.", "Hm.")
    check("deepseek-v3.2", [Reasoning("Four.")], "Four.")
    check("gemma4", [Reasoning("thought\nthought so"), Text("Four.")], "Four.", "thought so", thinking=True)
    check("gemma4", [Reasoning("though"), Text("Four.")], "Four.", "though", thinking=True)
    check("minimax-m2", "<think>Hm.</think>\n\nFour.", "Four.", "Hm.", engine_splits_reasoning=True)


@pytest.mark.parametrize("profile", ["qwen3", "llama3", "llama4", "mistral", "gemma4", "glm-4.5", "gpt-oss"])
def test_a_forced_call_as_plain_json(profile):
    check(profile, '[{"name": "run", "parameters": {"n": 1}}]', calls=RUN, tool_choice="required")
    check(profile, '{"n": 1}', calls=RUN, tool_choice="named", named_tool="run")
