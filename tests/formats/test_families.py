"""The formats that have a shape, a framing or an option of their own, and a sample of every other."""

import tomllib
from pathlib import Path

import pytest

from proxy.catalog.profiles import FAMILIES
from proxy.events import Reasoning, Text
from proxy.formats.markers import markers_of
from tests.formats.expecting import SAME, check
from tests.formats.writers import SPELLED_OUT

SAMPLES = tomllib.loads(Path(__file__).with_name("samples.toml").read_text(encoding="utf-8"))["sample"]
RUN = [("run", {"n": 1})]


def test_every_profile_has_a_text_that_does_not_come_from_it():
    sampled = {name for sample in SAMPLES for name in sample["profiles"]}
    assert sampled | {each[0] for each in SPELLED_OUT} == FAMILIES.keys() - {"generic"}


@pytest.mark.parametrize(
    ("profile", "text"), [(n, each["text"]) for each in SAMPLES for n in each["profiles"]]
)
def test_a_sample_is_read(profile, text):
    check(profile, text, calls=[("run", {"s": "Oban", "n": 2})], thinking=False)


def m3(inside):
    text = f'<tool_call>\n<invoke name="run">{inside}</invoke>\n</tool_call>'
    return text.replace("<", "]<]minimax[>[<").replace("‹", "<")


@pytest.mark.parametrize(
    ("inside", "arguments"),
    [
        ("<l><item>1</item> <item><k>a</k></item></l>", {"l": [1, {"k": "a"}]}),
        ("<o><item>a</item></o>", {"o": {"item": "a"}}),
        ("<other><item>a</item></other>", {"other": ["a"]}),
        ("<l></l><o>\n</o><s></s>", {"l": [], "o": {}, "s": ""}),
        ('<l>["a"]</l>', {"l": ["a"]}),
        ("<s> ‹s>7‹/s>\n</s>", {"s": " <s>7</s>\n"}),
        ("<s>a<n>1</n>", {"s": "a", "n": 1}),
        ("<o><k>a</o><n>1</n>", {"o": {"k": "a"}, "n": 1}),
    ],
)
def test_nested_elements(inside, arguments):
    check("minimax-m3", m3(inside), calls=[("run", arguments)])


def test_a_skipped_reasoning_leaves_no_tag():
    check("minimax-m3", "</mm:think>At six.", "At six.")


def atem(name, value):
    invoke = f'<atem:invoke name="{name}"><atem:parameter name="s">{value}</atem:parameter></atem:invoke>'
    return f"<atem:function_calls>{invoke}</atem:function_calls>"


def test_messages_go_by_their_recipient():
    start = "<|start|>assistant"
    text = (
        f" to=self<|message|>Hm.{start} to=commentary<|message|>Wait.<|eom|>\n{start}<|message|>Six.<|eot|>"
    )
    check("muse", text, "Wait.\nSix.", "Hm.")
    check(
        "muse", f" to=run.run<|message|>{atem('run.run', 'a<|eom|>b')}", calls=[("run", {"s": "a<|eom|>b"})]
    )
    check("muse", f" to=run<|message|>{atem('run', 'a')}<|eot|>", atem("run", "a"), tool_choice="none")
    check("muse", f" to=self<|message|>{atem('run', 'a')}?<|eom|>", reasoning=atem("run", "a") + "?")
    check("muse", " to=self<|message|>Hm.<|eom|><|start|>assistant to=us", "", "Hm.", finish="length")


@pytest.mark.parametrize("profile", ["muse", "inkling", "solar-open"])
def test_a_mention_of_framing_in_a_parsed_reply_stays(profile):
    marks = FAMILIES[profile].channels
    text = f"It opens with {marks.start} and ends with {marks.end[0]}, always."
    reply = check(profile, [Reasoning(text), Text(text)], text, text, engine_splits_reasoning=True)
    assert not reply.repairs


def test_messages_go_by_their_opener():
    call = 'run<|content_invoke_tool_json|>{"name":"run","args":{"s":"<|end_message|>"}}<|end_message|>'
    calls = [("run", {"s": "<|end_message|>"})]
    check("inkling", call, calls=calls)
    check("inkling", f"<|content_thinking|>Hm.<|end_message|><|message_model|>{call}", "", "Hm.", calls)


def test_a_recipient_line_is_a_call_only_to_an_offered_tool():
    check("functionary-3.2", 'all\nWait.>>>run\n{"n": 1}', "Wait.", calls=RUN)
    check("functionary-3.2", 'Try:\n>>>counts\n{"n": 1}', SAME)
    check("functionary-3.2", 'run\n{"n": 1}', SAME, tool_choice="none")


def test_cdata_holds_markup():
    text = '<function name="run"><param name="s"><![CDATA[a</param>]]>b]]>\n</param></function>'
    check("minicpm5", text, calls=[("run", {"s": "a</param>]]>b"})])


@pytest.mark.parametrize(
    "inside", ['{"name": "run", "arguments": {"n": 1}}', '[{"name": "run", "arguments": {"n": 1}}]']
)
def test_json_in_place_of_a_python_list(inside):
    check("lfm2", f"<|tool_call_start|>{inside}<|tool_call_end|>", calls=RUN)


def test_an_answers_wrapper_goes():
    check(
        "cohere", "<|START_THINKING|>Hm.<|END_THINKING|><|START_RESPONSE|>Six.<|END_RESPONSE|>", "Six.", "Hm."
    )


@pytest.mark.parametrize(
    ("profile", "text"),
    [
        ("phi4-mini", "Import functools, then functools[0] or functools {x}."),
        ("command-r", 'Action: none.\n```json\n{"name": "run"}\n```\nDone.'),
        ("functionary-3.1", "> a > b\n<function=x> is a tag."),
        ("olmo3", "<function_calls> holds calls."),
    ],
)
def test_an_ordinary_opener_with_no_call_is_text(profile, text):
    check(profile, text, SAME)


def test_keys_that_a_model_writes_are_not_cached():
    def read(key):
        check("minimax-m3", m3(f"<{key}>x</{key}>"), calls=[("run", {key: "x"})], thinking=False)
        return markers_of.cache_info().currsize

    assert read("first") == read("second")
