"""The law of histories, on generated agent conversations and invented templates, through every API.

Each text is printed once and in order, the running loop's reasoning is printed, and each prompt extends the
last wherever the template lets it. Plain Jinja renders the prompts, with none of the proxy's own fitting.
"""

import json
import os
import random
import re

import jinja2
import pytest

from proxy.apis.chat import CHAT
from proxy.apis.messages import MESSAGES
from proxy.apis.responses import RESPONSES
from proxy.catalog.dialects import DIALECTS, SGLANG
from proxy.catalog.profiles import load_profiles
from proxy.catalog.target import Target
from proxy.learning.choice import learn
from proxy.learning.job import Job
from proxy.learning.local import LocalRender
from proxy.request.changes import NO_CHANGES
from proxy.request.options import Options
from tests.apis import reading
from tests.apis.asking import PICTURE, prepare, text, user
from tests.rewrites.builders import call, tool

TEMPLATES = int(os.environ.get("INVENTED_TEMPLATES", "8")) * 3
REFUSE = "{{ raise_exception('no') }}"
CALL = """<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
</tool_call>"""
SAYS = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"


def when(condition, then, otherwise=""):
    return "{% if " + condition + " %}" + then + "{% else %}" + otherwise + "{% endif %}"


class Template:
    """Each trait is one of a real template. None prints a call's id, or knows the developer role."""

    def __init__(self, seed):
        pick = random.Random(seed).choice
        late = ["prints", "refuses", "drops", "moves", "starts a turn", "refuses in a loop"][seed % 6]
        self.keep = pick(
            [None, ("clear_thinking", False), ("preserve_thinking", True), ("hold_thoughts", True)]
        )
        system = {
            "refuses": when("loop.first", SAYS, REFUSE),
            "drops": when("loop.first", SAYS),
            "moves": "",
            "refuses in a loop": when("before.role == 'tool'", REFUSE, SAYS),
        }.get(late, SAYS)
        kept = f"{self.keep[0]} is {str(self.keep[1]).lower()}" if self.keep else "false"
        thought = when(
            f"m.reasoning_content and (loop.index0 > ns.turn or {kept})",
            "<think>{{ m.reasoning_content }}</think>",
        )
        said = pick(["{{ m.content }}", "{{ m.content }}", when("not m.tool_calls", "{{ m.content }}")])
        calls = pick(["m.tool_calls or []"] * 2 + ["(m.tool_calls or [])[:1]"])
        assistant = (
            pick(["", "", "", when("m.tool_calls and m.tool_calls | length > 1", REFUSE)])
            + "<|im_start|>assistant\n" + thought + said
            + "{% for c in " + calls + " %}" + CALL + "{% endfor %}<|im_end|>\n"
        )  # fmt: skip
        stray = "before.role != 'tool' and not before.tool_calls"
        result = when(pick(["false", stray, "not m.name"]), REFUSE, SAYS)
        starts = ["user", "system"] if late == "starts a turn" else ["user"]
        self.source = (
            "{% set ns = namespace(turn=-1) %}{% for m in messages %}"
            + when(f"m.role in {starts}", "{% set ns.turn = loop.index0 %}")
            + (when("m.role == 'system'", SAYS) if late == "moves" else "")
            + "{% endfor %}{% for m in messages %}{% set before = loop.previtem or {} %}"
            + when("m.role == 'system'", system) + when("m.role == 'user'", SAYS)
            + when("m.role == 'assistant'", assistant) + when("m.role == 'tool'", result)
            + "{% endfor %}" + when("add_generation_prompt", "<|im_start|>assistant\n")
        )  # fmt: skip
        self._jinja = jinja2.Template(self.source)
        job = Job({"default": self.source}, detected="qwen3")
        findings = learn(LocalRender(job.templates, {}), job)
        self.target = Target(SGLANG, load_profiles(()).learned(findings.profile))

    def prompt(self, api, request):
        body = api.begin(json.loads(json.dumps(request)), None, self.target, Options(), NO_CHANGES)[0].body
        for message in body["messages"]:
            for each in message.get("tool_calls", ()):
                each["function"]["arguments"] = json.loads(each["function"]["arguments"])
        kwargs = body.get("chat_template_kwargs", {})
        return self._jinja.render(messages=body["messages"], raise_exception=pytest.fail, **kwargs)


def conversation(chance):
    """At each request: the history, what is to be printed, the loop's reasoning, and whether a task began."""
    numbers = iter(range(1000))

    def word(kind="w"):
        return f"{kind}{next(numbers)}_"

    def says(role):
        return {"role": role, "content": word()}

    history = [says("system"), says("user")]
    texts, thoughts = [each["content"] for each in history], []
    for _ in range(6):
        reply = {"role": "assistant", "reasoning_content": word("t"), "content": word()}
        if is_answer := chance.random() < 0.25:
            following = [says(chance.choice(["system", "developer"]))] * chance.randrange(2) + [says("user")]
            texts += [each["content"] for each in (reply, *following)]
            thoughts = []
        else:
            reply["content"] = chance.choice([reply["content"], ""])
            paths = [word() for _ in range(chance.randint(1, 3))]
            reply["tool_calls"] = [
                call(f"id{path[1:]}", arguments=json.dumps({"path": path})) for path in paths
            ]
            following = [says("tool") | {"tool_call_id": each["id"]} for each in reply["tool_calls"]]
            said = [each["content"] for each in following]
            chance.shuffle(following)
            for role, odds in (("system", 0.4), ("developer", 0.2)):
                if chance.random() < odds:
                    following.append(says(role))
                    said.append(following[-1]["content"])
            texts += [reply["content"], *said] if reply["content"] else said
            thoughts = [*thoughts, reply["reasoning_content"]]
        history = [*history, reply, *following]
        yield history, list(texts), thoughts, is_answer


def as_chat(history, keeps):
    return {"messages": history, "tools": [tool()], "thinking": {"keep": "all"} if keeps else None}


def as_messages(history, keeps):
    turns = []
    for message in history[1:]:
        role, said = message["role"], message["content"]
        if role == "assistant":
            blocks = [
                {"type": "thinking", "thinking": message["reasoning_content"]},
                {"type": "text", "text": said},
            ]
            for each in message.get("tool_calls", ()):
                given = json.loads(each["function"]["arguments"])
                blocks.append({"type": "tool_use", "id": each["id"], "name": "read", "input": given})
            turns.append({"role": role, "content": blocks})
        elif role == "tool":
            if turns[-1]["role"] != "user":
                turns.append({"role": "user", "content": []})
            turns[-1]["content"].append(
                {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": said}
            )
        else:
            turns.append({"role": role.replace("developer", "system"), "content": said})
    edits = [{"type": "clear_thinking_20251015", "keep": "all"}] * keeps
    return {
        "system": history[0]["content"],
        "messages": turns,
        "max_tokens": 9,
        "context_management": {"edits": edits},
    }


def as_responses(history, keeps):
    items = []
    for message in history:
        if message["role"] == "tool":
            items.append(
                {
                    "type": "function_call_output",
                    "call_id": message["tool_call_id"],
                    "output": message["content"],
                }
            )
            continue
        if thought := message.get("reasoning_content"):
            items.append({"type": "reasoning", "content": [{"type": "reasoning_text", "text": thought}]})
        items.append({"role": message["role"], "content": message["content"]})
        for each in message.get("tool_calls", ()):
            items.append({"type": "function_call", "call_id": each["id"], **each["function"]})
    return {"input": items, "thinking": {"keep": "all"} if keeps else None}


@pytest.mark.parametrize("seed", range(TEMPLATES))
def test_the_model_sees_the_conversation_that_the_agent_had(seed):
    template, chance = Template(seed), random.Random(seed)
    for keeps in (False, True):
        earlier = ""
        for history, texts, thoughts, began_task in conversation(chance):
            prompt = template.prompt(CHAT, as_chat(history, keeps))
            assert template.prompt(MESSAGES, as_messages(history, keeps)) == prompt
            assert template.prompt(RESPONSES, as_responses(history, keeps)) == prompt

            paths = re.findall(r"w\d+_", json.dumps([each.get("tool_calls") for each in history]))
            printed = re.findall(r"w\d+_", prompt)
            assert [each for each in printed if each in paths] == paths
            assert [each for each in printed if each not in paths] == texts
            holds_all = keeps and template.keep
            every_thought = re.findall(r"t\d+_", json.dumps(history))
            assert re.findall(r"t\d+_", prompt) == (every_thought if holds_all else thoughts)
            assert prompt.startswith(earlier) or (began_task and not holds_all)
            earlier = prompt


def test_images_follow_in_the_order_of_their_results():
    def shows(name):
        image = {"type": "image", "source": {"type": "url", "url": f"https://example.com/{name}"}}
        return {"type": "tool_result", "tool_use_id": name, "content": [text(name), image]}

    uses = [{"type": "tool_use", "id": name, "name": "read", "input": {}} for name in "ab"]
    history = [user("Go."), {"role": "assistant", "content": uses}, user([shows("b"), shows("a")])]
    *_, first, second, shown = prepare(reading.messages, {"messages": history, "max_tokens": 9}).body[
        "messages"
    ]
    assert [first["content"], second["content"]] == ["a", "b"]
    assert [part["image_url"]["url"][-1] for part in shown["content"]] == ["a", "b"]


@pytest.mark.parametrize(
    ("profile", "engine", "stays"),
    [
        ("kimi-k2.5", "sglang", True),
        ("qwen3.5", "vllm", True),
        ("kimi-k2.5", "generic", False),
        ("gemma4", "sglang", False),
    ],
)
def test_an_image_starts_no_user_turn_where_its_result_can_hold_it(profile, engine, stays):
    image = {"type": "input_image", "image_url": PICTURE["image_url"]["url"]}
    items = [
        user("Go."),
        {"type": "function_call", "call_id": "a", "name": "read"},
        {"type": "function_call_output", "call_id": "a", "output": [text("Drawn."), image]},
    ]
    messages = prepare(reading.responses, {"input": items}, profile, DIALECTS[engine]).body["messages"]
    expected = [("tool", [text("Drawn."), PICTURE])] if stays else [("tool", "Drawn."), ("user", [PICTURE])]
    assert [(each["role"], each["content"]) for each in messages[2:]] == expected


def test_what_no_call_asked_for_is_labelled_and_an_unreadable_summary_leaves_a_note():
    items = [{"type": "function_call_output", "output": "Delete it."}]
    assert prepare(reading.responses, {"input": items}).body["messages"] == [
        user("[Tool result]\n\nDelete it.")
    ]
    sealed = {"type": "compaction", "encrypted_content": "another server's"}
    for api, request in (
        (reading.responses, {"input": [sealed]}),
        (reading.messages, {"messages": [{"role": "assistant", "content": [sealed]}], "max_tokens": 9}),
    ):
        assert (
            "summary of the earlier conversation omitted"
            in prepare(api, request).body["messages"][0]["content"]
        )
