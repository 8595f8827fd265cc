import copy

import pytest

from proxy.wire.errors import ApiError
from tests.prompts.models import (
    TIDES,
    Model,
    assistant,
    byte_model,
    call,
    kimi_model,
    result,
    system,
    text_part,
    user,
    write_json,
)

CONTENTS = "{% for m in messages %}{{ m.content }}|{% endfor %}"
PARTS = "{% for part in m.content %}[{{ part.text }}]{% endfor %}"
HISTORY = [user("q"), assistant(None, call("1", "tides", '{"port":"\\u00c5"}')), result("1", "r")]


@pytest.fixture
def model(tmp_path):
    return lambda template, **settings: Model(byte_model(tmp_path, template), **settings)


def refusal(model, *messages, **fields):
    with pytest.raises(ApiError) as raised:
        model.prompt(*messages, **fields)
    assert raised.value.status == 400
    return raised.value


@pytest.mark.parametrize(
    ("printing", "printed"),
    [
        ("{{ a | tojson }}", '{"port": "Å"}'),
        ("{% for key, value in a.items() %}{{ key }}={{ value }}{% endfor %}", "port=Å"),
        ("{% if a is mapping %}{{ a.values() | join }}{% else %}{{ a }}{% endif %}", "Å"),
        ("{{ 'json ' + a }}", 'json {"port":"\\u00c5"}'),
        ("{{ a }}", '{"port":"\\u00c5"}'),
    ],
    ids=["tojson", "iterates", "takes both", "concatenates", "prints"],
)
def test_arguments_go_in_as_the_template_expects(model, printing, printed):
    each = "{% for m in messages %}{% for c in m.tool_calls %}{% set a = c.function.arguments %}"
    assert model(each + printing + "{% endfor %}{% endfor %}").text(*HISTORY) == printed


def test_calls_are_not_lost_in_a_template_that_prints_them_only_beside_null(model):
    each = "{% for m in messages if m.content is none %}{{ 'json ' + m.tool_calls[0].function.arguments }}"
    assert model(each + "{% endfor %}").text(user("q"), assistant("", call("1", "f", "{ }"))) == "json { }"


def test_kimi_gets_arguments_verbatim(tmp_path):
    assert '<|tool_call_argument_begin|>{"port":"\\u00c5"}' in Model(kimi_model(tmp_path), "kimi-k2").text(
        *HISTORY
    )


@pytest.mark.parametrize(
    ("printing", "from_string", "from_parts"),
    [
        ("{{ m.content }}", "a", "a b"),
        ("{{ '' + m.content }}", "a", "a b"),
        ("{% if m.content is string %}{{ m.content }}{% endif %}", "a", "a b"),
        ("{% if m.content is string %}{{ m.content }}{% else %}" + PARTS + "{% endif %}", "a", "[a][b]"),
        (PARTS, "[a]", "[a][b]"),
    ],
    ids=["prints", "concatenates", "drops parts", "takes both", "needs parts"],
)
def test_content_goes_in_as_the_template_expects(model, printing, from_string, from_parts):
    loaded = model("{% for m in messages %}" + printing + "{% endfor %}")
    assert loaded.text(user("a")) == from_string
    assert loaded.text(user([text_part("a"), text_part("b")])) == from_parts


def test_each_role_gets_its_own_kind_of_content(model):
    branches = "{% if m.role == 'user' %}" + PARTS + "{% else %}{{ m.content }}{% endif %}"
    loaded = model("{% for m in messages %}" + branches + "{% endfor %}")
    assert loaded.text(system([text_part("s")]), user("q"), result("1", [text_part("r")])) == "s[q]r"


def test_nulls_look_absent_and_reasoning_has_both_names(model):
    fields = "{{ m.content }}|{{ 'tool_calls' in m }}|{{ m.name is defined }}|{{ m.reasoning_content }}"
    loaded = model("{% set m = messages[0] %}" + fields)
    assert loaded.text(assistant(None, tool_calls=[], name=None, reasoning="why")) == "|False|False|why"


def test_a_developer_is_the_system_unless_the_template_knows_better(model):
    message = {"role": "developer", "content": ""}
    assert model("{{ messages[0].role }}").text(message) == "system"
    assert model("{{ messages[0].role == 'developer' }}").text(message) == "True"


def test_kwargs_are_variables_and_cannot_replace_the_request(model):
    loaded = model("{{ reasoning_effort }} {{ thinking }} " + CONTENTS)
    kwargs = {"thinking": False, "messages": [], "self": 1}
    assert loaded.text(user("q"), reasoning_effort="low", chat_template_kwargs=kwargs) == "low False q|"


def test_tools_are_hidden_when_none_may_be_called(model):
    loaded = model("{{ tools is none }}")
    shown = [loaded.text(user("q"), tools=[TIDES], tool_choice=choice) for choice in ("auto", "none")]
    assert shown == ["False", "True"]


def test_the_request_is_left_as_it_was(model):
    messages = [user([text_part("a")]), *HISTORY, assistant("so", reasoning="why")]
    before = copy.deepcopy(messages)
    model(CONTENTS).prompt(*messages, continue_final_message=True)
    assert messages == before


def test_the_tail_is_the_prompts_end(model):
    assert model(CONTENTS + "<think>\n").prompt(user("q" * 999)).tail.endswith("qq|<think>")


def test_raise_exception_is_a_400_with_its_message_and_stays_out_of_the_log(model):
    error = refusal(model("{{ raise_exception('Roles must alternate.') }}"), user("q"))
    assert (error.message, error.from_engine) == ("Roles must alternate.", True)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ messages.__class__.__mro__ }}", "SecurityError"),
        ("{{ raise_exception.__globals__.json }}", "SecurityError"),
        ("{{ messages.pop() }}", "SecurityError"),
        ("{% include 'tokenizer.json' %}", "no loader"),
        ("{{ 1 + messages[0].content }}", "TypeError"),
    ],
)
def test_a_template_that_fails_or_leaves_the_sandbox_gives_a_400(model, template, cause):
    assert cause in refusal(model(template), user("q")).message


@pytest.mark.parametrize(
    ("message", "param"),
    [
        (user([{"type": "input_audio", "input_audio": {}}]), "messages[0].content[0]"),
        (user([text_part("a"), {"type": "video_url"}]), "messages[0].content[1]"),
        (user([{"type": "image_url", "image_url": {"url": "data:,"}}]), "messages[0].content[0]"),
        (user([{"type": "text", "text": 1}]), "messages[0].content[0].text"),
        (user([7]), "messages[0].content[0]"),
        (user("q", name=7), "messages[0].name"),
        (assistant("", {"type": "custom", "custom": {}}), "messages[0].tool_calls[0]"),
        (assistant("", call("1", "tides", "[")), "messages"),
    ],
)
def test_what_cannot_be_rendered_is_refused_by_name(model, message, param):
    assert refusal(model(CONTENTS), message).param == param


def test_a_base_model_loads_and_refuses_only_chat(model):
    assert "--chat-template" in refusal(model(None), user("q")).message


def test_templates_are_found_wherever_a_checkpoint_keeps_them(tmp_path):
    variants = [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "armed"}]
    write_json(byte_model(tmp_path), "chat_template.json", {"chat_template": "processor's"})
    assert Model(tmp_path).text(user("q")) == "processor's"
    named = Model(byte_model(tmp_path, variants))
    assert [named.text(user("q")), named.text(user("q"), tools=[TIDES])] == ["plain", "armed"]
    (tmp_path / "chat_template.jinja").write_text("file")
    assert Model(tmp_path).text(user("q")) == "file"


@pytest.mark.parametrize("profile", ["generic", "kimi-k3", "deepseek-v3.2", "gpt-oss"])
def test_the_flag_overrides_every_format(model, tmp_path, profile):
    (path := tmp_path / "mine.jinja").write_text("mine")
    assert model("theirs", profile=profile, chat_template=path).text(user("q")) == "mine"
    with pytest.raises(ValueError, match="does not exist"):
        model("theirs", profile=profile, chat_template=tmp_path / "missing")
