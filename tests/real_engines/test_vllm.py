"""The main families' markup through real vLLM, under each kind of constraint and second try.

The model follows its script only while the real grammar allows, so a reply that equals the script shows that
the grammar let it through. With its parsers on, the engine has Qwen3's, and only Qwen's families run.
"""

import json
import os
import urllib.request
from pathlib import Path

import openai
import pytest
from tokenizers import Tokenizer

from proxy.catalog.profiles import FAMILIES
from proxy.guidance.grammar import covers
from tests.formats.writers import FORMATS
from tests.real_engines import scripted
from tests.real_engines.asking import both_ways
from tests.real_engines.scripted import AWKWARD, NAMED, OBAN, OVER_GRPC, answering, calls_of, heard, tools
from tests.support.request_models import REQUEST_MODELS

MAIN = "qwen3 qwen3-coder qwen3.5 kimi-k2.5 glm-4.7 deepseek-v3.1 minimax-m2 gemma4 llama3 mistral"
PROFILES = ["qwen3", "qwen3.5"][: 1 + OVER_GRPC] if scripted.HAS_PARSERS else MAIN.split()
ENGINE_PARSES = scripted.HAS_PARSERS and not OVER_GRPC
THOUGHT = "Look it up."
CALLED = [("weather", OBAN)]
LOOP = [
    {"role": "user", "content": "Weather in Oban?"},
    {
        "role": "assistant",
        "tool_calls": [{"id": "a", "type": "function", "function": {"name": "tides", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "a", "content": "High"},
]


def template_of(family):
    """It opens and prints reasoning as the family's own does."""
    opener, closer = family.reasoning or ("", "")
    thought = opener + "{{ m.reasoning or m.reasoning_content }}" + closer + "\n\n" * family.padded
    if "continued-reasoning" in family.mishandles:
        thought = ""
    is_on = "enable_thinking " + {"if_on": "is true", "unless_off": "is not false"}.get(family.thinks, "or 1")
    opening, closed = (opener, opener + closer) if family.prefilled else ("", "")
    return (
        "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}"
        "<|start_of_role|>{{ m.role }}<|end_of_role|>"
        f"{{% if m.reasoning or m.reasoning_content %}}{thought}{{% endif %}}{{{{ m.content or '' }}}}"
        "<|end_of_text|>{% endfor %}{% if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>"
        f"{{% if {is_on} %}}{opening}{{% else %}}{closed or (opener + closer) * (family.name == 'qwen3')}"
        "{% endif %}{% endif %}"
    )


class Model:
    def __init__(self, family, sidecar):
        self.family, self.sidecar, self.ask = family, sidecar, sidecar.ask
        self.thinks = {"thinking": True} if family.reasoning else {}
        self.thought = THOUGHT if family.reasoning else ""

    def reasons(self, text, thought=None):
        return self.family.written(thought or self.thought, text, self.family.prefilled)

    def reasons_then(self, text):
        """With no blank line, for which an engine's own grammar has no room."""
        return self.reasons("").rstrip() + text

    def call(self, arguments=OBAN):
        return next(write for name, _, write, _ in FORMATS if name == self.family.name)(
            [("weather", arguments)]
        )


def _model(folder, profile):
    family = FAMILIES[profile]
    template = template_of(family)
    for path in Path(os.environ["MODEL_DIR"]).glob("*.json"):
        (folder / path.name).symlink_to(path)
    (folder / "chat_template.jinja").write_text(template)
    flags = ("--profile", profile, "--model-dir", str(folder), "--recover", "invalid_call,empty_turn,loop")
    fields = {} if OVER_GRPC else {"chat_template": template}
    probes = ["<think>Hm.</think>391"] * 3
    with scripted.sidecar(folder, "granite", *flags, probes=probes, fields=fields) as sidecar:
        yield Model(family, sidecar)


@pytest.fixture(scope="module", params=PROFILES)
def model(request, tmp_path_factory, engine_url):
    yield from _model(tmp_path_factory.mktemp("model"), request.param)


@pytest.fixture(scope="module")
def qwen3(tmp_path_factory, engine_url):
    yield from _model(tmp_path_factory.mktemp("model"), "qwen3")


def said(message):
    reasoning = getattr(message, "reasoning_content", None) or ""
    return reasoning.strip(), (message.content or "").strip(), calls_of(message)


@both_ways
@pytest.mark.parametrize(
    "fields",
    [{"tools": tools()}, {"tools": tools(strict=True)}, {"tools": tools(), "response_format": answering()}],
    ids=["free", "strict", "beside-an-answer"],
)
def test_a_call_after_reasoning(model, fields, stream):
    message = model.ask(model.reasons(model.call()), stream=stream, **model.thinks, **fields)
    assert said(message) == (model.thought, "", CALLED)
    assert len(heard()) == 1


def test_an_answer_beside_tools(model):
    fields = {"tools": tools(), "response_format": answering(AWKWARD), **model.thinks}
    assert said(model.ask(model.reasons(json.dumps(OBAN)), **fields)) == (model.thought, json.dumps(OBAN), [])


@pytest.mark.parametrize("strict", [False, True], ids=["loose", "strict"])
@pytest.mark.parametrize("choice", ["required", NAMED], ids=["required", "named"])
def test_a_forced_call(model, choice, strict):
    as_json = json.dumps([{"name": "weather", "parameters": OBAN}] if choice == "required" else OBAN)
    text = model.call() if ENGINE_PARSES or (strict and covers(model.family)) else as_json
    fields = {"tools": tools(AWKWARD, strict=strict), "tool_choice": choice, **model.thinks}
    assert said(model.ask(model.reasons_then(text), stream=strict, **fields)) == (model.thought, "", CALLED)


@pytest.mark.parametrize(
    ("fields", "answer"),
    [
        ({"response_format": answering(AWKWARD)}, json.dumps(OBAN)),
        ({"response_format": {"type": "json_object"}}, json.dumps(OBAN)),
        ({"regex": "Ob[a-z]n"}, "Oban"),
        ({"structured_outputs": {"choice": ["Oban", "Leith"]}}, "Oban"),
        ({"ebnf": 'root ::= "Oban" | "Leith"'}, "Oban"),
    ],
    ids=["schema", "object", "regex", "choice", "grammar"],
)
def test_a_constrained_answer(model, fields, answer):
    message = model.ask(model.reasons_then(answer), stream=True, **model.thinks, **fields)
    assert said(message) == (model.thought, answer, [])


@pytest.mark.parametrize("fields", [{"regex": "Oban"}, {"tools": tools(strict=True), "tool_choice": NAMED}])
def test_a_constraint_binds_behind_the_reasoning(qwen3, fields):
    _, text, calls = said(qwen3.ask(qwen3.reasons("I would rather not."), **fields))
    assert (text, [name for name, _ in calls]) == (("Oban", []) if "regex" in fields else ("", ["weather"]))
    assert len(heard()) == 1


@both_ways
def test_the_second_try_of_an_invalid_call(model, stream):
    first = model.reasons(model.call({"town": "Oban"}))
    second = model.call() if covers(model.family) else json.dumps(OBAN)
    message = model.ask(first, second, stream=stream, tools=tools(), **model.thinks)
    assert said(message) == (model.thought, "", CALLED)
    assert len(heard()) == 2


@pytest.mark.parametrize("messages", [LOOP[:1], LOOP], ids=["question", "result"])
def test_the_second_try_of_an_empty_turn(model, messages):
    if not model.thought or (messages is LOOP and model.family.prefilled_after_results is False):
        pytest.skip("it does not reason there")
    message = model.ask(model.reasons(""), "Rain.", messages=messages, tools=tools(), **model.thinks)
    assert said(message) == (THOUGHT, "Rain.", [])
    prompt = heard()[1]["prompt"].rstrip()
    if "continued-reasoning" in model.family.mishandles and not OVER_GRPC:
        assert prompt.endswith("assistant<|end_of_role|>")
    else:
        assert prompt.endswith(THOUGHT + model.family.reasoning.close)


def test_the_second_try_of_a_loop(qwen3):
    message = qwen3.ask(qwen3.reasons("", "Round we go again. " * 300), "Rain.", stream=True, max_tokens=2000)
    assert said(message)[1:] == ("Rain.", [])
    assert len(heard()) == 2


def test_a_prefill_goes_on(qwen3):
    messages = [LOOP[0], {"role": "assistant", "content": "It is"}]
    fields = {"continue_final_message": True, "add_generation_prompt": False, "thinking": False}
    assert qwen3.ask(" wet.", messages=messages, **fields).content == " wet."
    assert heard()[0]["prompt"].endswith("It is")


def test_a_stop_string_ends_the_answer_alone(qwen3):
    message = qwen3.ask(qwen3.reasons("Rain. Look out."), stop=["Look"], stream=True)
    assert said(message) == (THOUGHT, "Rain.", [])


def test_a_prompt_that_exactly_fills_the_context_is_named(qwen3):
    def ask(words):
        return qwen3.ask("Hm", messages=[{"role": "user", "content": " a" * words}], max_tokens=60)

    ask(100)
    tokenizer = Tokenizer.from_file(f"{os.environ['MODEL_DIR']}/tokenizer.json")
    filling = 4096 - (len(tokenizer.encode(heard()[0]["prompt"]).ids) - 100)
    for words in (filling, filling + 1):
        with pytest.raises(openai.BadRequestError) as refusal:
            ask(words)
        assert refusal.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError) as refusal:
        qwen3.ask("Hm", max_tokens=0)
    assert (refusal.value.code, refusal.value.param) == ("invalid_value", "max_tokens")


def test_the_request_id_reaches_the_scheduler(qwen3):
    qwen3.ask(qwen3.reasons("Rain."), request_id="trace-7f3c")
    assert "trace-7f3c" in heard()[0]["id"]


def test_a_field_has_its_effect_or_is_refused(qwen3):
    qwen3.ask(qwen3.reasons("Rain."), truncate_prompt_tokens=3)
    assert heard()[0]["prompt"] == "<|start_of_role|>assistant<|end_of_role|>"
    for name in ("lora_path", "stop_regex", *["cache_salt"] * OVER_GRPC):
        with pytest.raises(openai.BadRequestError) as refusal:
            qwen3.ask("Rain.", **{name: "a"})
        assert refusal.value.param == name


@pytest.mark.skipif(OVER_GRPC, reason="it asks the HTTP server")
def test_the_listed_request_models_are_the_engines(engine_url):
    with urllib.request.urlopen(f"{engine_url}/openapi.json") as reply:
        schemas = json.load(reply)["components"]["schemas"]
    models = (schemas[name]["properties"].keys() for name in ("ChatCompletionRequest", "CompletionRequest"))
    assert tuple(models) == REQUEST_MODELS["vllm"]
