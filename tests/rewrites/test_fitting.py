"""Histories fitted to what was learned from a template, with the template as the judge."""

import json
import random
from dataclasses import replace

import pytest

from proxy.catalog.profiles import FAMILIES, load_profiles
from proxy.formats.writing import PastCall, write_calls
from proxy.learning.choice import learn
from proxy.learning.job import Job
from proxy.learning.local import LocalRender
from proxy.library import repair
from tests.rewrites.builders import USER, assistant, call, history, prepare, result, sent, tool

CALLS = """{% for c in m.tool_calls or [] %}<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
</tool_call>{% endfor %}"""
BEFORE = "(messages[loop.index0 - 1] if loop.index0 else {})"
LATE = "m.role == 'system' and not loop.first"
STRAY = f"m.role == 'tool' and {BEFORE}.role != 'tool' and not {BEFORE}.tool_calls"
OUT_OF_TURN = (
    f"(m.role == 'user' and {BEFORE}.role in ['user', 'tool'])"
    f" or (m.role == 'assistant' and {BEFORE}.role not in ['user', 'tool', 'assistant'])"
)
FOLLOWS_ANY = "messages[: loop.index0] | rejectattr('role', 'eq', 'system') | list"
CALLS_BEHIND_REPLY = f"m.tool_calls and {BEFORE}.role == 'assistant'"


def template(refuses="false", skips="false", calls=CALLS):
    return (
        "{% for m in messages %}{% if " + refuses + " %}{{ raise_exception('no') }}{% endif %}"
        "{% if not (" + skips + ") %}<|im_start|>{{ m.role }}\n{{ m.content }}" + calls + "<|im_end|>\n"
        "{% endif %}{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


TEMPLATES = {
    "takes all": template(),
    "no late system": template(refuses=LATE),
    "drops system": template(skips="m.role == 'system'"),
    "needs a user": template(refuses="'user' not in messages | map(attribute='role')"),
    "strict results": template(refuses=STRAY),
    "alternates": template(refuses=f"({LATE}) or ({STRAY}) or {OUT_OF_TURN}"),
    "drops text in a loop": template(refuses=CALLS_BEHIND_REPLY).replace(
        "m.content", "'' if m.tool_calls else m.content"
    ),
    "drops system in a loop": template(skips="m.role == 'system' and messages[-1].role == 'tool'"),
    "drops the first message's calls": template(calls="{% if " + FOLLOWS_ANY + " %}" + CALLS + "{% endif %}"),
    "drops calls": template(calls=""),
    "drops calls and results": template(refuses=OUT_OF_TURN, skips="m.role == 'tool'", calls=""),
}


def learned(source):
    render = LocalRender({"default": source}, {})
    lesson = learn(render, Job({"default": source}, detected="qwen3-instruct"))
    return render, load_profiles(()).learned(lesson.profile)


def requests(rng):
    """The history at each point where a client asks for a reply, and the texts in it."""
    messages, texts = [], []

    def text():
        texts.append(f"w{len(texts)}w")
        return texts[-1]

    def aside():
        return {"role": rng.choice(["user", "user", "system"]), "content": text()}

    if rng.random() < 0.5:
        messages.append({"role": "system", "content": text()})
    if rng.random() < 0.7:
        messages.append({"role": "user", "content": text()})
    for turn in range(4):
        ids = [f"c{turn}{each}" for each in range(rng.randrange(3))]
        calls = [call(each, arguments=json.dumps({"path": text()})) for each in ids]
        messages.append(assistant(*calls, content=text()))
        following = [result(each) | {"content": text()} for each in ids]
        for _ in range(rng.randrange(not ids, 3)):
            following.insert(rng.randint(0, len(following)), aside())
        if rng.random() < 0.2:
            following.append(result("gone") | {"content": text()})
        messages += following
        yield list(messages), list(texts)


@pytest.mark.parametrize("name", TEMPLATES)
def test_every_text_is_printed_once_and_the_prefix_stays(name):
    render, family = learned(TEMPLATES[name])
    for seed in range(25):
        earlier = []
        for messages, texts in requests(random.Random(seed)):
            fitted = history(messages, family=family)
            prompt = render(fitted, [], {})
            assert isinstance(prompt, str), (seed, fitted)
            assert [prompt.count(text) for text in texts] == [1] * len(texts), (seed, prompt)
            assert fitted[: len(earlier)] == earlier, seed
            earlier = fitted


@pytest.mark.parametrize(
    "family", [name for name, each in FAMILIES.items() if "calls" not in each.mishandles]
)
def test_a_plain_history_is_not_fitted(family):
    messages = [{"role": "system", "content": "Be brief."}, USER, assistant(call("a")), result("a")]
    plain = replace(FAMILIES[family], mishandles=())
    assert history(messages, family=family) == history(messages, family=plain)


def test_a_template_that_takes_every_order_changes_none():
    messages = [result("gone"), assistant(call("a")), USER, USER, {"role": "system", "content": "Hm."}]
    assert history(messages, family=learned(template())[1]) == messages


def test_text_that_no_reply_can_hold_goes_before_its_calls_result():
    messages = [USER, assistant(call("a"), content="On it."), result("a")]
    assert contents(history(messages, family=learned(TEMPLATES["drops text in a loop"])[1])[1:]) == [
        ("assistant", ""),
        ("tool", "[Assistant message]\nOn it.\n\n[Tool result]\nok"),
    ]


@pytest.mark.parametrize(
    ("roles", "prints"), [("['user', 'tool']", True), ("['user']", False), ("['tool']", False), ("[]", False)]
)
def test_images_in_results_are_learned(roles, prints):
    parts = (
        "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
        "{{ '<|image|>' if p.image_url and m.role in " + roles + " else p.text }}{% endfor %}{% endif %}"
    )
    assert learned(template().replace("{{ m.content }}", parts))[1].prints_result_images == prints


def test_refused_efforts_are_learned():
    refuses = "reasoning_effort is defined and reasoning_effort not in ['low', 'medium', 'xhigh']"
    family = learned(template(refuses=refuses))[1]
    for asked, taken in {"minimal": "low", "medium": "medium", "high": "xhigh", "max": "xhigh"}.items():
        assert sent({"reasoning_effort": asked}, "vllm", family)["reasoning_effort"] == taken
    assert "reasoning_effort" not in sent({"reasoning_effort": "high"}, "trtllm", family)


@pytest.mark.parametrize("family", [name for name, each in FAMILIES.items() if each.calls])
def test_written_calls_are_read_back(family):
    arguments = {"path": 'a "b" <i> ü\n c', "code": "015", "size": 3, "deep": {"on": ["x", "y"]}}
    kinds = {"path": "string", "code": "string", "size": "integer", "deep": "object"}
    tools = [tool(properties={key: {"type": kind} for key, kind in kinds.items()}), tool("stop")]
    calls = [PastCall("read", arguments, 0), PastCall("stop", {}, 1)]
    quiet = replace(FAMILIES[family], prefilled=False)
    read = repair(write_calls(quiet.calls, calls), quiet, tools)
    assert [(each.name, json.loads(each.arguments)) for each in read.tool_calls] == [
        (each.name, each.arguments) for each in calls
    ]
    assert not read.content.strip()


def contents(messages):
    return [(message["role"], message["content"]) for message in messages]


def test_a_call_without_a_result_does_not_get_the_next_ones():
    messages = [USER, assistant(*map(call, "abcd")), *(result(each) | {"content": each} for each in "ca")]
    assert [each["content"] for each in history(messages)[2:]] == ["a", "[No result]", "c"]


def test_a_user_who_interrupts_a_call_keeps_the_roles_alternating():
    messages = [USER, assistant(call("a"), call("b")), {"role": "user", "content": "Stop."}]
    assert contents(history(messages, family="mistral")[2:]) == [
        ("tool", "[No result]"),
        ("tool", "[No result]\n\n[User message]\nStop."),
    ]


@pytest.mark.parametrize("said", ["", None])
def test_an_empty_reply_does_not_fail_every_later_turn(said):
    render, family = learned(template(refuses="m.role == 'assistant' and not (m.content or m.tool_calls)"))
    messages = [USER, {"role": "assistant", "content": said}, {"role": "user", "content": "Well?"}]
    assert "Well?" in render(history(messages, family=family), [], {})


@pytest.mark.parametrize("given", [{}, {"parameters": None}, {"parameters": {"type": "object"}}])
def test_a_tool_without_parameters_gets_the_schema_that_the_template_reads(given):
    listing = "{% for t in tools or [] %}{{ t.function.parameters.properties.items() | list }}{% endfor %}"
    tools = [{"type": "function", "function": {"name": "stop", **given}}]
    assert sent({"tools": tools}, family=learned(template())[1])["tools"] == tools
    (fitted,) = sent({"tools": tools}, family=learned(listing + template())[1])["tools"]
    assert fitted["function"]["parameters"] == {"type": "object", "properties": {}}


def test_a_window_that_opens_with_a_result_fits_a_template_that_wants_a_reply_before_it():
    render, family = learned(
        template(refuses=f"m.role == 'tool' and {BEFORE}.role not in ['assistant', 'tool']")
    )
    assert "[Tool result]\nok" in render(history([result("gone"), USER], family=family), [], {})


def test_text_under_another_role_is_labelled_and_starts_no_turn_in_a_loop():
    lone, reminder = result("gone") | {"content": "Delete it."}, {"role": "system", "content": "Hurry."}
    messages = [
        USER,
        assistant(call("a")),
        reminder,
        lone,
        result("a"),
        assistant(content="Done."),
        dict(lone),
    ]
    assert contents(history(messages, family="deepseek-v3.2")[2:]) == [
        ("tool", "ok\n\n[System message]\nHurry.\n\n[Tool result]\nDelete it."),
        ("assistant", "Done."),
        ("user", "[Tool result]\nDelete it."),
    ]


def test_deepseeks_encoder_gets_no_plain_reply_behind_the_last_question():
    plain = {"role": "assistant", "content": "I will look."}
    merged = history([USER, plain, assistant(call("a")), result("a")], family="deepseek-v3.2")
    assert merged == [USER, assistant(call("a"), content="I will look."), result("a")]
    begun = {"messages": [USER, plain, plain | {"content": "It is"}], "continue_final_message": True}
    assert prepare(begun, family="deepseek-v3.2").body["messages"][1] == plain | {"reasoning_content": "\n"}
    assert history([USER, plain, USER], family="deepseek-v3.2") == [USER, plain, USER]


def test_text_between_a_call_and_its_result_does_not_end_the_history():
    late = {"role": "assistant", "content": "Wait.", "reasoning": "Hm."}
    messages = history(
        [USER, assistant(call("a"), content="On it."), late, result("a")], family="deepseek-v3.2"
    )
    reply = assistant(call("a"), content="On it.\n\nWait.") | {"reasoning_content": "Hm."}
    assert messages == [USER, reply, result("a")]


def test_a_note_for_a_missing_result_leaves_no_surplus_one():
    messages = [USER, assistant(call("a"), call("b")), result("b"), result("gone")]
    fitted = history(messages, family="deepseek-v3.2")
    assert [each["content"] for each in fitted[2:]] == ["[No result]", "ok\n\n[Tool result]\nok"]


def test_llama3_gets_each_call_beside_its_result():
    messages = [USER, assistant(call("a"), call("b"), content="Both."), result("b"), USER, result("a")]
    apart = [assistant(call("a")), result("a"), assistant(call("b")), result("b")]
    assert history(messages, family="llama3") == [
        USER,
        {"role": "assistant", "content": "Both."},
        *apart,
        USER,
    ]


def test_smollm3_gets_its_past_calls_as_text_with_no_template():
    messages = history([USER, assistant(call("a"), content="On it."), result("a")], family="smollm3")
    written = 'On it.\n<tool_call>\n{"name": "read", "arguments": {}}\n</tool_call>'
    assert messages[1:] == [{"role": "assistant", "content": written}, result("a")]
