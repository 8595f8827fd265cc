"""Switches and efforts of every kind. The oracle is the prompt that the template prints for what is sent."""

from itertools import product

import pytest

from proxy.catalog.profiles import FAMILIES, load_profiles
from proxy.learning.choice import learn
from proxy.learning.job import Job
from proxy.learning.local import LocalRender
from proxy.learning.probes import ASKED
from proxy.library import repair
from tests.rewrites.builders import prepare

OPEN, CLOSE = "<|muse|>", "<|/muse|>"
ENDS = {"OPEN": OPEN, "SHUT": OPEN + CLOSE}
THOUGHT = "{% if m.reasoning_content %}" + OPEN + "{{ m.reasoning_content }}" + CLOSE + "{% endif %}"
CALLS = (
    "{% for c in m.tool_calls or [] %}<|do|>{{ c.function.name }}<|on|>{{ c.function.arguments | tojson }}"
)

# The end of a prompt, its kwarg, and values that a caller may give it.
SWITCHES = {
    "string": ("{% if pace == 'slow' %}OPEN{% else %}SHUT{% endif %}", "pace", ("slow", "quick")),
    "on unless off": ("{% if think == 'off' %}SHUT{% else %}OPEN{% endif %}", "think", ("off", "on", "x")),
    "three ways": (
        "{% set how = thinking_mode | default('enabled') %}"
        "{% if how == 'enabled' %}OPEN{% elif how == 'disabled' %}SHUT{% endif %}",
        "thinking_mode",
        ("enabled", "disabled", "adaptive"),
    ),
    "a common name": (
        "{% if thinking == 'enabled' %}OPEN{% else %}SHUT{% endif %}",
        "thinking",
        ("enabled", "disabled"),
    ),
    "strict": (
        "{% set how = reason | default('never') %}{% if how == 'never' %}SHUT{% elif how == 'deep' %}OPEN"
        "{% else %}{{ raise_exception('No.') }}{% endif %}",
        "reason",
        ("never", "deep"),
    ),
    "budget": ("{% if thinking_budget == 0 %}SHUT{% else %}OPEN{% endif %}", "thinking_budget", (0, 512)),
    "positive": ("{% if depth | default(0) > 0 %}OPEN{% else %}SHUT{% endif %}", "depth", (0, 1, 3)),
    "negated": ("{% if no_think %}SHUT{% else %}OPEN{% endif %}", "no_think", (True, False)),
    "negated, by no sign": ("{% if not brisk %}OPEN{% endif %}", "brisk", (True, False)),
    "unset is a third": (
        "{% if enable_thinking is true %}OPEN{% elif enable_thinking is false %}SHUT{% endif %}",
        "enable_thinking",
        (True, False),
    ),
    "effort": (
        "{% if reasoning_effort in ['none', 'minimal'] %}SHUT{% else %}OPEN{% endif %}",
        "reasoning_effort",
        ("none", "minimal", "high"),
    ),
    "an effort of its own": (
        "{% set e = reasoning_effort | default('no_think') %}{% if e == 'no_think' %}SHUT"
        "{% elif e in ['low', 'high'] %}OPEN{% else %}{{ raise_exception('No.') }}{% endif %}",
        "reasoning_effort",
        ("no_think", "low"),
    ),
}
ON = ({"thinking": True}, {"reasoning_effort": "medium"}, {"chat_template_kwargs": {"thinking": True}})
OFF = (
    {"thinking": {"type": "disabled"}, "reasoning_effort": "high"},
    {"reasoning_effort": "none"},
    {"chat_template_kwargs": {"enable_thinking": False}},
)
EITHER = ({}, {"thinking": {"type": "adaptive"}}, {"reasoning_effort": "minimal"})


class Model:
    def __init__(self, end, start="", thought=THOUGHT, has_source=True):
        for word, text in ENDS.items():
            end = end.replace(word, text)
        source = (
            start + "{% for m in messages %}<|as|>{{ m.role }}\n" + thought + "{{ m.content }}" + CALLS
            + "<|od|>{% endfor %}<|over|>{% endfor %}{% if add_generation_prompt %}<|as|>assistant\n" + end
            + "{% endif %}"
        )  # fmt: skip
        self._render = LocalRender({"default": source}, {})
        findings = learn(self._render, Job({"default": source} if has_source else {}))
        self.family = load_profiles(()).learned(findings.profile)

    def prompt(self, fields, engine="vllm"):
        body = prepare(fields, engine, self.family).body
        # TensorRT-LLM gives a template only the kwargs.
        field = {"reasoning_effort": body["reasoning_effort"]} if "reasoning_effort" in body else {}
        options = ({} if engine == "trtllm" else field) | body.get("chat_template_kwargs", {})
        prompt = self._render([ASKED], [], options)
        assert isinstance(prompt, str), (fields, options)
        return prompt

    def check(self, name, values):
        own = [{"chat_template_kwargs": {name: value}} for value in values]
        for fields, engine in product((*ON, *OFF, *EITHER, *own), ("vllm", "trtllm")):
            is_open = self.prompt(fields, engine).endswith(OPEN)
            assert is_open == (fields in ON) or fields not in (*ON, *OFF), (fields, engine)
            read = repair(f"Hm.{CLOSE}Six." if is_open else "Six.", self.family, request=fields)
            assert (read.reasoning, read.content) == ("Hm." * is_open, "Six."), (fields, engine)


@pytest.mark.parametrize("thought", [THOUGHT, ""], ids=["prints reasoning", "drops it"])
@pytest.mark.parametrize("kind", SWITCHES)
def test_each_request_gets_its_prompt_and_is_read_by_it(kind, thought):
    end, name, values = SWITCHES[kind]
    # A template that never prints the closing tag must at least hold it.
    Model(end, "{% set closer = '" + CLOSE + "' %}", thought).check(name, values)


@pytest.mark.parametrize("kind", ["three ways", "budget", "negated", "an effort of its own"])
def test_usual_switches_are_found_when_only_the_engine_has_the_template(kind):
    end, name, values = SWITCHES[kind]
    Model(end, has_source=False).check(name, values)


@pytest.mark.parametrize("test", ["disable_thinking", "thinking_mode == 'off'", "reasoning_budget == 0"])
def test_a_switch_may_only_change_the_system_prompt(test):
    model = Model("", "{% if " + test + " %}Be brief.{% endif %}")
    assert ["Be brief." in model.prompt(fields) for fields in (*ON, *OFF)] == [False] * 3 + [True] * 3


def test_a_kwarg_that_is_only_printed_is_no_switch():
    family = Model("{{ cue | default('', true) }}<|go|>", thought="").family
    assert (family.reasoning, family.switch.name) == (None, "thinking")


def test_a_budget_goes_to_a_switch_that_counts_tokens():
    model = Model(
        SWITCHES["budget"][0], "{% if thinking_budget | default(-1) > 0 %}{{ thinking_budget }}{% endif %}"
    )
    assert model.prompt({"thinking": {"type": "enabled", "budget_tokens": 2048}}).startswith("2048")
    assert model.prompt({"thinking": True}) == model.prompt({})


ASKED_EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
ONLY_HIGH = "{{ 'High' if reasoning_effort == 'high' else 'Max' }}"
LOW_OR_HIGH = "{{ reasoning_effort | capitalize if reasoning_effort in ['low', 'high'] else 'Max' }}"


@pytest.mark.parametrize("engine", ["sglang", "trtllm"])
@pytest.mark.parametrize(
    ("start", "printed"),
    [
        (ONLY_HIGH, "High High High High Max Max"),
        (LOW_OR_HIGH, "Low Low High High Max Max"),
        ("{{ reasoning_effort | default('medium') }}", "minimal low medium high xhigh max"),
        (
            "{{ {'high': 'More', 'max': 'Most'}.get(reasoning_effort, 'Plain') }}",
            "Plain Plain Plain More Most Most",
        ),
        (
            "{% set e = reasoning_effort | default('low') %}"
            "{{ e if e in ['low', 'xhigh'] else raise_exception('No.') }}",
            "low low low xhigh xhigh xhigh",
        ),
    ],
)
def test_an_effort_prints_as_the_nearest_that_works(start, printed, engine):
    model = Model("OPEN", start)
    prompts = [model.prompt({"reasoning_effort": effort}, engine) for effort in ASKED_EFFORTS]
    assert [prompt.partition("<")[0] for prompt in prompts] == printed.split()
    if "minimal" not in printed:  # it cannot stop, so off is its lowest effort
        assert model.prompt({"thinking": False}, engine).startswith(printed.split()[0])


def test_a_callers_own_kwarg_is_the_only_effort_that_is_sent():
    fields = {"reasoning_effort": "high", "chat_template_kwargs": {"reasoning_effort": "no_think"}}
    prepared = prepare(fields, "vllm", "hunyuan-v3-preview")
    assert "reasoning_effort" not in prepared.body
    assert not prepared.turn.starts_in_reasoning


def test_an_effort_that_opens_another_tag_is_not_sent():
    model = Model("{% if reasoning_effort == 'low' %}<|glance|>{% else %}OPEN{% endif %}")
    assert model.prompt({"reasoning_effort": "low"}).endswith(OPEN)


@pytest.mark.parametrize(("name", "start"), [("GLM-5.2", ONLY_HIGH), ("GLM-5.3", LOW_OR_HIGH)])
def test_a_built_in_profile_states_what_its_template_would_show(name, start):
    stated = load_profiles(()).detect([name], None, None)[0].efforts_for(name)
    assert stated == Model("OPEN", start).family.efforts_for(name)


@pytest.mark.parametrize("name", [name for name, each in FAMILIES.items() if each.starts_in_reasoning(False)])
def test_no_engine_is_told_that_a_model_which_always_reasons_does_not(name):
    for fields in (*OFF, {"thinking": False}):
        body = prepare(fields, "vllm", name).body
        assert "chat_template_kwargs" not in body
        assert body.get("reasoning_effort") != "none"
