import base64
import os
import random
import time

import openai_harmony as harmony
import pytest
from openai_harmony import Message, Role

from proxy.prompts.harmony_tokenizer import _model_vocabulary
from proxy.request.turn import SPELLED_BRACKET
from proxy.wire.errors import ApiError
from tests.prompts.models import (
    TIDES,
    Model,
    assistant,
    byte_model,
    call,
    result,
    system,
    tool,
    user,
    write_json,
)

ASKED = "<|start|>user<|message|>q<|end|>"


@pytest.fixture
def model(gpt_oss):
    return gpt_oss


@pytest.fixture
def after_system(model):
    return lambda *messages, **fields: model.text(*messages, **fields).partition("<|end|>")[2]


def said(channel, text):
    return Message.from_role_and_content(Role.ASSISTANT, text).with_channel(channel)


def test_a_tool_loop_has_the_ids_that_the_library_gives_the_whole_conversation(model):
    words = [
        "a",
        "Tide",
        "'s",
        " ",
        "  ",
        "\n",
        ".",
        "/",
        "1234",
        "你好",
        "，",
        "é",
        "\u0301",
        "😀",
        "<|end|>",
        "+",
        "_",
        "\r",
        "'",
        "²",
        '"',
    ]
    long_text = "".join(random.Random(5).choices(words, k=60_000))
    opening = harmony.SystemContent(
        reasoning_effort=harmony.ReasoningEffort.HIGH, conversation_start_date=time.strftime("%Y-%m-%d")
    )
    tides = harmony.ToolDescription.new(**TIDES["function"])
    developer = harmony.DeveloperContent().with_instructions("Be brief.").with_function_tools([tides])
    answer = Message.from_author_and_content(harmony.Author.new(Role.TOOL, "functions.tides"), long_text)
    messages = [
        Message.from_role_and_content(Role.SYSTEM, opening),
        Message.from_role_and_content(Role.DEVELOPER, developer),
        Message.from_role_and_content(Role.USER, "q"),
        said("analysis", "why"),
        said("commentary", "One moment."),
        said("commentary", '{"a":1}')
        .with_recipient("functions.tides")
        .with_content_type("<|constrain|>json"),
        answer.with_channel("commentary").with_recipient("assistant"),
    ]
    prompt = model.prompt(
        system("Be brief."),
        user("q"),
        assistant("One moment.", call("1", "tides", '{"a":1}'), reasoning="why"),
        result("1", long_text),
        tools=[TIDES],
        reasoning_effort="high",
    )
    whole = harmony.Conversation(messages=messages)
    assert prompt.ids == model.tokenizer.encoding.render_conversation_for_completion(whole, Role.ASSISTANT)
    assert prompt.stop_ids == (200002, 200012)
    assert prompt.tail.endswith("<|end|><|start|>assistant")


def test_analysis_is_dropped_from_every_turn_that_was_answered(model):
    def loop(name):
        return [
            user("q"),
            assistant(None, call("1", "tides", "{}"), reasoning=f"{name}-why"),
            result("1", "r"),
        ]

    answered = [assistant("a", reasoning_content="answer-why")]
    text = model.text(*loop("first"), *answered, *loop("second"), *answered, *loop("open"))
    assert (text.count("-why"), text.count("<|channel|>analysis<|message|>open-why")) == (1, 1)
    assert text.count("<|start|>assistant<|channel|>final<|message|>a<|end|>") == 2


@pytest.mark.parametrize(
    ("fields", "effort"),
    [({}, "medium"), ({"reasoning_effort": "xhigh"}, "high"), ({"thinking": False}, "low")],
)
def test_efforts(model, fields, effort):
    assert f"\n\nReasoning: {effort}\n\n" in model.text(user("q"), **fields)


def test_there_is_no_developer_message_without_cause(model, after_system):
    assert after_system(user("q"), tools=[TIDES], tool_choice="none") == ASKED + "<|start|>assistant"
    assert "'functions'" not in model.text(user("q"))


def test_a_response_schema_ends_the_developer_message(after_system):
    wanted = {"name": "tide", "description": "One tide.", "schema": {"type": "object"}}
    text = after_system(
        system("s"), user("q"), response_format={"type": "json_schema", "json_schema": wanted}
    )
    assert text.startswith(
        "<|start|>developer<|message|># Instructions\n\ns\n\n"
        '# Response Formats\n\n## tide\n\n// One tide.\n{"type":"object"}<|end|>'
    )


def test_a_marked_preamble_is_understood(after_system):
    assert after_system(assistant("<|channel|>commentary<|message|>Wait.<|end|>Done.")) == (
        "<|start|>assistant<|channel|>commentary<|message|>Wait.<|end|>"
        "<|start|>assistant<|channel|>final<|message|>Done.<|end|><|start|>assistant"
    )


def test_a_built_in_tool_keeps_its_own_address_unless_the_caller_offers_it(after_system):
    history = [assistant("", call("1", "python", "{}")), result("1", "2")]
    assert "<|start|>python to=assistant<|channel|>analysis" in after_system(*history)
    assert "<|start|>functions.python to=assistant" in after_system(*history, tools=[tool("python")])


def test_a_continued_answer_keeps_its_analysis(after_system):
    text = after_system(user("q"), assistant("So", reasoning="why"), continue_final_message=True)
    assert text.endswith("why<|end|><|start|>assistant<|channel|>final<|message|>So")


def test_a_marker_that_the_model_spelled_is_told_from_the_token(model):
    ids = model.tokenizer.encode("<|end|>") + model.tokenizer.encode_plain("<|end|>你😀𠀀")
    assert model.prompter.marks_spelled
    assert "".join(model.pieces(ids, mark_spelled=True)) == f"<|end|>{SPELLED_BRACKET}|end|>你😀𠀀"
    assert "".join(model.pieces(ids, skip_special=True)) == "<|end|>你😀𠀀"


def test_a_bare_completion_has_the_librarys_ids(model):
    text = "<|start|>a <|b|>.<|<|end|>|> " * 99
    assert model.tokenizer.encode(text) == model.tokenizer.encoding.encode(text, allowed_special="all")


def test_the_library_never_gets_a_long_word(model, monkeypatch):
    """It would hold the GIL for seconds."""
    given = []
    monkeypatch.setattr(model.tokenizer.encoding, "encode", lambda text, **_: given.append(text) or [0])
    model.prompt(user("a" * 100_000))
    assert ("".join(given), max(map(len, given))) == ("a" * 100_000, 2048)


def test_long_words_in_tools_reach_the_library_broken_up_and_the_prompt_whole(model, monkeypatch):
    encoding, given = model.tokenizer.encoding, []
    field = {"type": "string", "description": "\n" * 1100}
    schema = {"type": "object", "properties": {"k" * 1100: field}, "required": ["k" * 1100]}
    long = tool("f", description="a" * 511 + "\r\n" + "a" * 1535 + "\n\n" * 600, parameters=schema)
    content = harmony.DeveloperContent().with_function_tools([harmony.ToolDescription(**long["function"])])
    render = encoding.render
    expected = encoding.decode(render(Message.from_role_and_content(Role.DEVELOPER, content)))
    monkeypatch.setattr(encoding, "render", lambda *args: given.append(args[0].to_json()) or render(*args))
    assert expected in model.text(user("q"), tools=[long])
    assert "a" * 600 not in "".join(given)


def test_every_id_has_bytes_up_to_the_vocabularys_end(model):
    size = model.tokenizer.vocabulary_size
    assert all(map(model.tokenizer.token_bytes, range(199_990, size)))
    assert model.tokenizer.token_bytes(size) == b""


def test_half_a_surrogate_pair_is_replaced_anywhere(model):
    bad = "\ud83d"
    history = [system(bad), user(bad), assistant(bad, call("1", bad, bad)), result("1", bad)]
    assert model.text(*history, tools=[tool("f", description=bad)]).count("\ufffd") == 8


@pytest.mark.parametrize(
    ("message", "fields", "cause"),
    [
        (result("1", "r"), {}, "answers no call"),
        (result("1", "r", name="a" * 5000), {}, "longer than"),
        (user("q"), {"reasoning_effort": 0.5}, "must be one of"),
        (user("q"), {"tools": [tool("f", description=["x"])]}, "cannot be written"),
    ],
)
def test_refusals(model, message, fields, cause):
    with pytest.raises(ApiError, match=cause):
        model.prompt(message, **fields)


def test_the_vocabulary_is_rebuilt_from_a_tokenizer_that_has_it(tmp_path, o200k):
    assert _model_vocabulary(byte_model(tmp_path)) is None
    shifted = [*range(33), *range(127, 161), 173]
    names = {byte: 256 + at for at, byte in enumerate(shifted)}
    lines = map(bytes.split, o200k.read_bytes().splitlines())
    ranks = {base64.b64decode(token).decode("latin-1").translate(names): int(rank) for token, rank in lines}
    write_json(tmp_path, "tokenizer.json", {"model": {"vocab": {"<|startoftext|>": 199998} | ranks}})
    assert _model_vocabulary(tmp_path) == o200k.read_bytes()


def test_a_wrong_vocabulary_is_named(tmp_path, model):
    with pytest.raises(ValueError, match="does not exist"):
        Model(tmp_path, "gpt-oss", harmony_vocabulary=tmp_path / "missing")
    with pytest.raises(ValueError, match="is not o200k_base"):
        Model(tmp_path, "gpt-oss", harmony_vocabulary=byte_model(tmp_path) / "tokenizer.json")
    assert "TIKTOKEN_ENCODINGS_BASE" not in os.environ


def test_a_vocabulary_that_the_library_cannot_get_names_the_flag(tmp_path, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_ENCODINGS_BASE", str(tmp_path))  # so it looks there, and not on the network
    with pytest.raises(ValueError, match="give it with --harmony-vocabulary"):
        Model(tmp_path, "gpt-oss")
