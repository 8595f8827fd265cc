import pytest

from proxy.events import CallFragment, Reasoning, Text
from tests.formats.expecting import SAME, check

CH, MSG, END, NEXT = "<|channel|>", "<|message|>", "<|end|>", "<|start|>assistant"
THOUGHT = f"{CH}analysis{MSG}Hm.{END}"
BODY, RUN = '{"n": 1}', [("run", {"n": 1})]


def call(recipient, body=BODY):
    return f"{CH}commentary to={recipient} <|constrain|>json{MSG}{body}<|call|>"


@pytest.mark.parametrize(
    "text",
    [
        f"{CH}commentary to=functions.run{CH}commentary{MSG}{BODY}",
        f"{CH}commentary to=functions.run<|constrain|>json{MSG}{BODY}",
        f" to=functions.run{CH}commentary to=functions.run json{MSG}{BODY}<|call|>",
        f"{CH}analysis to=functions.run{MSG}{BODY}<|return|>",
        f"{CH}final to=functions.run code{MSG}{BODY}",
        f" to=functions.run{MSG}{BODY}",
        f"{CH}commentary to=run{MSG}{BODY}",
        f"{CH}run{MSG}{BODY}",
        f"{CH}functions.run <|constrain|>json{MSG}{BODY}",
        f"{NEXT} to=assistant{CH}commentary to=functions.run{MSG}{BODY}",
        f"{CH}commentary to=functions.run <|constrain|>json{BODY}<|call|>",
        f"{CH}commentary to=functions.run json {BODY}",
        f"{CH}commentary to=functions.run?{MSG}{BODY}",
    ],
)
def test_every_header_of_a_call(text):
    check("gpt-oss", text, calls=RUN)


@pytest.mark.parametrize(
    "rest",
    [
        f"{CH}final{MSG}Four.",
        f"<|start|>final{MSG}Four.",
        f"\n{NEXT}{CH}final{MSG}Four.<|return|>\n",
        f"assistant{CH}final{MSG}Four.",
        f"{NEXT}{CH}final <|constrain|>json{MSG}Four.",
        f"{NEXT}{CH}commentary<|constrain|>response{MSG}Four.",
        f"{NEXT}{CH}commentary <|constrain|>run{MSG}Four.",
        f"{NEXT} to=assistant{CH}final{MSG}Four.",
        f"{NEXT}{CH}commentary?{MSG}Four.",
        f"{NEXT}{CH}??{MSG}Four.",
        f"{NEXT}{CH}{MSG}Four.",
        f"{NEXT}{CH}let me answer{MSG}Four.",
        f"{NEXT}{MSG}Four.",
        f"{NEXT}{CH}commentary to=nobody{MSG}Four.",
        f"{NEXT}{CH}final Four.<|return|>",
        f"{NEXT}{CH}finalFour.",
        f"{NEXT}{CH}Four.{END}",
        "Four.",
        f"Four.{NEXT}{CH}final{MSG}",
        f"{NEXT}{CH}final{MSG}Four.<|return|><|endoftext|>",
    ],
)
def test_every_header_of_an_answer(rest):
    check("gpt-oss", THOUGHT + rest, "Four.", "Hm.")


@pytest.mark.parametrize(
    "text",
    [
        f"{CH}analysis?{MSG}Hm.{END}{CH}final{MSG}Four.",
        f"<|start|>analysis{MSG}Hm.{END}{CH}final{MSG}Four.",
        f"{CH}analysis Hm.{END}{CH}final{MSG}Four.",
        f"{CH}analysis{CH}final{MSG}Hm.{END}{CH}final{MSG}Four.",
        f"{CH}analysis{MSG}Hm.{NEXT}{CH}final{MSG}Four.",
        f"{CH}analysis{MSG}Hm.{CH}final{MSG}Four.",
    ],
)
def test_every_header_of_reasoning(text):
    check("gpt-oss", text, "Four.", "Hm.")


@pytest.mark.parametrize("finish", ["stop", "length"])
def test_output_cut_inside_a_header_is_no_call(finish):
    header = f"{NEXT}{CH}commentary to=functions.run <|constrain|>json"
    whole_words = [header.index(word) + len(word) for word in (NEXT, CH, "commentary", "run", "n|>", "json")]
    for size in range(len("<|start|>"), len(header)) if finish == "length" else whole_words:
        check("gpt-oss", THOUGHT + header[:size], reasoning="Hm.", finish=finish)


def test_prose_where_a_header_should_end_is_no_call():
    check("gpt-oss", f"{CH}final Send it to=functions.run now.{END}", "Send it to=functions.run now.")
    check("gpt-oss", f"{CH}run the tests{MSG}Soon.", "Soon.")


def test_a_long_body_with_no_message_marker_is_kept():
    check("gpt-oss", f"{CH}final " + "word " * 200, "word " * 200, finish="length")


def test_messages_of_one_channel_are_joined_by_a_newline():
    text = f"{THOUGHT}{THOUGHT}{CH}commentary{MSG}One.{END}{THOUGHT}{CH}final{MSG}Two."
    check("gpt-oss", text, "One.\nTwo.", "Hm.\nHm.\nHm.")


def test_text_that_is_no_message_is_content_and_counted():
    assert ("reasoning", "unparsed_text") in check("gpt-oss", THOUGHT + "Oh.", "Oh.", "Hm.").repairs
    assert ("reasoning", "unparsed_text") in check("gpt-oss", "analysisHm.assistantfinalOh.", SAME).repairs


@pytest.mark.parametrize(
    ("recipient", "turn", "policy", "name"),
    [
        ("functions.gone", {}, "auto", None),
        ("functions.gone", {}, "keep", "gone"),
        ("functions.gone", {"tools": {}}, "auto", "gone"),
        ("functions.run", {"tools": {}, "tool_choice": "none"}, "keep", None),
        ("functions.run", {"tool_choice": "named", "named_tool": "ls"}, "auto", None),
        ("functions.run", {"tool_choice": "named", "named_tool": "run"}, "auto", "run"),
        ("browser.search", {}, "auto", "browser.search"),
        ("container.exec", {}, "auto", "container.exec"),
        ("container.exec", {}, "drop", None),
        ("python", {"tool_choice": "none"}, "auto", None),
    ],
)
def test_calls_are_filtered(recipient, turn, policy, name):
    expected = {"calls": [(name, {"n": 1})] if name else [], "settings": {"unknown_tools": policy}, **turn}
    check("gpt-oss", call(recipient), **expected)
    check("gpt-oss", [CallFragment(0, "a", recipient.removeprefix("functions."), BODY)], **expected)


def test_a_built_in_tool_takes_any_body():
    code = '"a" * 3\nprint("\\n")'
    check("gpt-oss", f"{CH}analysis to=python code{MSG}{code}<|call|>", calls=[("python", code)])


def test_a_call_without_a_body_has_no_arguments():
    check("gpt-oss", call("functions.ls", ""), calls=[("ls", {})])


def test_a_cut_call_keeps_its_unfinished_arguments():
    check("gpt-oss", call("functions.run")[:-11], calls=[("run", '{"n":')], finish="length")


@pytest.mark.parametrize(
    ("mode", "content"), [("plain", "Wait.\nDone."), ("marked", f"{CH}commentary{MSG}Wait.{END}Done.")]
)
def test_preambles(mode, content):
    settings = {"harmony_preamble": mode}
    check("gpt-oss", f"{CH}commentary{MSG}Wait.{END}{NEXT}{CH}final{MSG}Done.", content, settings=settings)
    wrapped = [Reasoning("Hm."), Text(f"{CH}commentary{MSG}Wait.{END}Done.")]
    check("gpt-oss", wrapped, content, "Hm.", settings=settings, engine_splits_reasoning=True)


def test_behind_the_engines_parser_a_marker_mid_text_is_data():
    text = f"to=me: turns end in {END} and start with {CH} too."
    assert not check("gpt-oss", text, SAME, engine_splits_reasoning=True).repairs
    check("gpt-oss", "Four.<|return|>", "Four.", engine_splits_reasoning=True)


def test_messages_that_the_engine_filed_as_reasoning():
    check("gpt-oss", [Reasoning(f"Hm.{END}{NEXT}{call('functions.run')}")], reasoning="Hm.", calls=RUN)


def test_constrained_output():
    answer = f'{{"s": "{END}"}}'
    check("gpt-oss", answer, SAME, constraint="json")
    check("gpt-oss", f"{THOUGHT}{CH}final <|constrain|>json{MSG}{answer}", answer, "Hm.", constraint="json")
    forced = f'[{{"name": "run", "parameters": {BODY}}}]'
    check("gpt-oss", f"{THOUGHT}{CH}final{MSG}{forced}", reasoning="Hm.", calls=RUN, tool_choice="required")


def test_reasoning_hidden_or_inline():
    text = f"{THOUGHT}{CH}final{MSG}Four."
    check("gpt-oss", text, "Four.", include_reasoning=False)
    check("gpt-oss", text, "<think>Hm.</think>Four.", separate_reasoning=False)
    check("gpt-oss", text, "Four.", "Hm.", thinking=False)
