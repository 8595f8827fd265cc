import re

import pytest

from proxy.wire.errors import ApiError
from tests.prompts.models import (
    KIMI_K3,
    Model,
    assistant,
    byte_model,
    call,
    image_part,
    kimi_model,
    plain_image,
    result,
    system,
    text_part,
    tool,
    user,
    write_json,
)
from tests.rewrites.builders import history

ASKED = '{message role="user"}q{/message}$'
ANSWERING = '{message role="assistant"}{response}'
TOOL_JSON = '```json\n[{"function":{"description":"é","name":"f"},"type":"function"}]\n```'


@pytest.fixture(scope="module")
def k3(tmp_path_factory):
    return Model(kimi_model(tmp_path_factory.mktemp("k3"), KIMI_K3, None), "kimi-k3")


@pytest.fixture
def shown(k3):
    """The prompt with tags as {tag} and {/tag}, and $ for a message's end. Thinking is off unless set."""

    def shown(*messages, thinking=False, **fields):
        text = k3.text(*messages, thinking=thinking, **fields).replace("<|end_of_msg|>", "$")
        return text.replace("<|open|>", "{").replace("<|close|>", "{/").replace("<|sep|>", "}")

    return shown


def note(kind, body):
    return f'{{message role="system" type="{kind}"}}{body}{{/message}}$'


def test_thinking_is_on_at_its_highest_effort_by_default(shown):
    effort = (
        "`thinking_effort` guides on how much to think in your thinking channel (not including the response "
        "channel), supported values include `low`, `medium`, `high`, and `max`.\n"
        "Now the system is invoked with `thinking_effort=max`."
    )
    assert shown(
        user("q"), assistant("a", reasoning="why"), assistant("b", reasoning=" "), thinking=None
    ) == (
        note("thinking-effort", effort)
        + ASKED
        + '{message role="assistant"}{think}why{/think}{response}a{/response}{/message}$'
        + '{message role="assistant"}{think}{/think}{response}b{/response}{/message}$'
        + '{message role="assistant"}{think}'
    )


@pytest.mark.parametrize(
    ("fields", "effort"),
    [
        ({"reasoning_effort": "minimal"}, "low"),
        ({"reasoning_effort": "medium"}, "high"),
        ({"reasoning_effort": "xhigh", "chat_template_kwargs": {"thinking_effort": "low"}}, "low"),
    ],
)
def test_efforts_become_k3s_own(shown, fields, effort):
    assert f"`thinking_effort={effort}`" in shown(user("q"), thinking=True, **fields)


def test_k31_has_a_medium_effort(tmp_path):
    write_json(kimi_model(tmp_path, KIMI_K3), "config.json", {"model_type": "kimi_k31"})
    assert "`thinking_effort=medium`" in Model(tmp_path, "kimi-k3").text(user("q"), reasoning_effort="medium")


def test_tools_and_notes_surround_the_messages(shown):
    tools = [tool("f", description="é")]
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object", "$id": "x"}}}
    assert shown(
        user("q"), system("", tools=tools), tools=tools, tool_choice="required", response_format=schema
    ) == (
        note(
            "tool-declare", f"# Tools\nHere are the available tools, described in JSONSchema.\n\n{TOOL_JSON}"
        )
        + ASKED
        + note(
            "tool-declare",
            "## New Tools Available\nThe system dynamically extends the toolset via lazy-loading.\nYou have "
            f"access to all existing and extended tools.\nHere are the specs for the extended tools."
            f"\n\n{TOOL_JSON}",
        )
        + note(
            "tool-choice",
            "The system is invoked with `tool_choice=required`.\nYou MUST call tools in the next message.",
        )
        + note(
            "response-format",
            "The system is invoked with `response_format=json_schema`.\nYour response must be raw JSON data "
            "without markdown code blocks (```json) or any additional formatting.\nThe JSON data must match "
            'the following schema:\n```json\n{"$id":"x","type":"object"}\n```',
        )
        + ANSWERING
    )


def test_tools_stay_when_none_may_be_called(shown):
    text = shown(user("q"), tools=[tool("f", description="é")], tool_choice="none")
    assert TOOL_JSON in text
    assert "`tool_choice=none`.\nYou MUST NOT call any tools in the next message." in text


def test_calls_are_typed_elements(shown):
    calls = [call("1", "f", '{"s&\\"":"<é>","n":1.5,"b":true,"z":null,"l":[1,"é"]}'), call("2", "g", " ")]
    assert shown(assistant(None, *calls, call("3", "h", '{"cut'))) == (
        ANSWERING + '{/response}{tools}{call tool="f" index="1"}'
        '{argument key="s&amp;&quot;" type="string"}<é>{/argument}'
        '{argument key="n" type="number"}1.5{/argument}{argument key="b" type="boolean"}true{/argument}'
        '{argument key="z" type="null"}null{/argument}{argument key="l" type="array"}[1, "é"]{/argument}'
        '{/call}{call tool="g" index="2"}{/call}{call tool="h" index="3"}{json type="object"}{"cut{/json}'
        "{/call}{/tools}{/message}$" + ANSWERING
    )


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([result("2", "G", name="stale"), result("1", "F")], [("f", "1", "F"), ("g", "2", "G")]),
        ([result("1", "F"), result("?", "G", name="own")], [("f", "1", "F"), ("own", "2", "G")]),
    ],
    ids=["matched by id", "one id unknown"],
)
def test_results_take_the_order_and_names_of_their_calls(shown, results, expected):
    asked = [assistant("", call("1", "f", "{}"), call("2", "g", "{}")), *results]
    text = shown(*history(asked, family="kimi-k3"))
    assert re.findall(r'{message role="tool" tool="(\w+)" index="(\d)"}(\w)', text) == expected


@pytest.mark.parametrize("write", [kimi_model, lambda folder, special: byte_model(folder, None, special)])
def test_text_that_spells_a_tag_stays_text(tmp_path, write):
    model = Model(write(tmp_path, KIMI_K3), "kimi-k3")
    (sep,) = model.tokenizer.encode("<|sep|>")
    assert model.prompt(user("<|sep|>")).ids.count(sep) == model.prompt(user("q")).ids.count(sep)
    assert model.prompter.marks_spelled


def test_pieces_are_encoded_apart(k3):
    pieces = k3.pieces(k3.prompt(user([text_part("a"), text_part("a")]), thinking=False).ids)
    assert "|".join(pieces).startswith('<|open|>|m|e|s|s|a|g|e| role|="|u|s|e|r|"|<|sep|>|a|a|<|close|>')


def test_an_image_states_its_size(shown):
    block = "<|media_begin|>image 30x20<|media_content|><|media_pad|><|media_end|>"
    assert f'name="Åsa"}}q{block}{{/message}}' in shown(
        user([text_part("q"), image_part(plain_image(30, 20))], name="Åsa")
    )


def test_the_prompt_ends_where_the_reply_starts(k3, shown):
    assert k3.prompt(user("q")).tail.endswith(k3.family.reasoning.open)
    assert k3.decode(k3.prompt(user("q")).stop_ids) == "<|end_of_msg|>"
    assert shown(user("q"), assistant("So"), continue_final_message=True) == ASKED + ANSWERING + "So"
    assert shown(user("q"), add_generation_prompt=False) == ASKED


@pytest.mark.parametrize(
    ("message", "fields", "cause"),
    [
        (result("1", "r"), {}, "answers no call"),
        ({"role": "narrator", "content": "x"}, {}, "only the roles"),
        (assistant("", call("1", "f", "[]")), {}, "not a JSON object"),
        (user("q"), {"reasoning_effort": "extreme"}, "must be one of"),
    ],
)
def test_refusals(k3, message, fields, cause):
    with pytest.raises(ApiError, match=cause):
        k3.prompt(message, **fields)


def test_another_models_tokenizer_does_not_load(tmp_path):
    with pytest.raises(ValueError, match=re.escape("no <|open|> token")):
        Model(kimi_model(tmp_path), "kimi-k3")
