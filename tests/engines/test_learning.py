"""Discovery with a chat template: in a folder, from /props, or behind the engine's /tokenize."""

import json
from dataclasses import replace

import pytest

from proxy.catalog.profiles import FAMILIES
from proxy.learning import sandbox
from proxy.learning.local import LocalRender
from proxy.learning.probes import OPENS_REPLY
from proxy.library import repair
from tests.capture import traffic
from tests.engines.test_discovery import Engine, serving

HISTORY = (
    "{% for m in messages %}<|as|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<|mull|>{{ m.reasoning_content }}<|/mull|>{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls or [] %}CALL{% endfor %}<|over|>{% endfor %}"
)
PROMPT = "{% if add_generation_prompt %}<|as|>assistant\n{% if mull_over %}<|mull|>{% endif %}{% endif %}"
ACME = HISTORY.replace("CALL", "<|do|>{{ c.function.name }}<|on|>{{ c.function.arguments | tojson }}<|od|>")
ACME += PROMPT.replace("mull_over", "thinking")
TOOLS = [{"type": "function", "function": {"name": "lend", "parameters": {"type": "object"}}}]
OUTPUT = 'Check.<|/mull|><|do|>lend<|on|>{"copies": 2}<|od|><|over|>'


def folder_with(path, template):
    (path / "chat_template.jinja").write_text(template)
    return path


def rendering(template, text_key="text", defaults=None, ends_turns=True):
    """An engine's /tokenize and /detokenize, with a token for each character."""
    render = LocalRender({"default": template}, {})

    def tokenize(body):
        if OPENS_REPLY in body and not ends_turns:
            return None
        options = {**(defaults or {}), **body.get("chat_template_kwargs", {})}
        text = render(body["messages"], body.get("tools", []), options | {OPENS_REPLY: body.get(OPENS_REPLY)})
        return {"tokens": list(map(ord, text))} if isinstance(text, str) else None

    return {"/tokenize": tokenize, "/detokenize": lambda body: {text_key: "".join(map(chr, body["tokens"]))}}


def assert_reads_acme(target, request):
    read = repair(OUTPUT, target.family, TOOLS, request=request)
    assert (read.reasoning, read.content) == ("Check.", "")
    assert [(call.name, json.loads(call.arguments)) for call in read.tool_calls] == [("lend", {"copies": 2})]


async def test_a_name_that_the_template_contradicts_loses(tmp_path):
    target = await serving("Qwen3-8B", "vllm").discover(
        model_dir=folder_with(tmp_path, ACME), engine_parsers="off"
    )
    assert target.family.name == "derived"
    assert target.reasons["profile"] == "derived from the chat template (qwen3 does not find a call)"
    assert target.warnings == ()
    assert not target.family.starts_in_reasoning(None)
    assert_reads_acme(target, {"thinking": True})


async def test_an_explicit_profile_wins(tmp_path):
    engine = serving("m", "sglang", rendering(ACME))
    target = await engine.discover(model_dir=folder_with(tmp_path, ACME), profile="qwen3")
    assert target.family == replace(FAMILIES["qwen3"], leaks=(*FAMILIES["qwen3"].leaks, "<|over|>"))
    assert target.reasons["profile"] == "set by --profile"
    assert "/tokenize" not in engine.asked


@pytest.mark.parametrize("profile", ["auto", "qwen3"])
async def test_end_tokens_are_learned_with_no_template(tmp_path, profile):
    (tmp_path / "config.json").write_text('{"eos_token_id": [7, 8]}')
    tokens = {"eos_token": "<|fin|>", "added_tokens_decoder": {"8": {"content": "<|halt|>"}}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(tokens))
    target = await serving("Qwen3-8B", "vllm").discover(model_dir=tmp_path, profile=profile)
    assert [repair(f"Rain.{end}", target.family).content for end in ("<|fin|>", "<|halt|>")] == ["Rain."] * 2


AS_JSON = '{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }}}'
RENAMED = AS_JSON.replace('"name"', '"fn"').replace("parameters", "with")


@pytest.mark.parametrize(
    ("model", "call", "profile"),
    [
        ("Phi-4-mini-instruct", AS_JSON, "phi4-mini"),
        ("GLM-4.5", f"```json\n{AS_JSON}\n```", "glm-4.5"),
        ("GLM-4.5", "[{{ c.function.name }}({{ c.function.arguments }})]", "glm-4.5"),
        ("Llama-4-Scout", "<|python_start|><|python_end|>" + AS_JSON, "llama4"),
        ("Qwen3-8B", "<tool_call>{{ c.function.name }}</tool_call>", "qwen3"),  # nothing reads this
        ("Qwen3-8B", f"<tool_call>{RENAMED}</tool_call>", "derived"),
        ("Llama-4-Scout", f"<|do|>{AS_JSON}<|od|>", "derived"),
        ("Phi-4-mini-instruct", f"Action: {AS_JSON}", "derived"),
    ],
)
async def test_only_another_marker_undoes_the_profile_that_a_name_selects(tmp_path, model, call, profile):
    folder = folder_with(tmp_path, HISTORY.replace("CALL", call) + PROMPT)
    target = await serving(model, "vllm").discover(model_dir=folder, engine_parsers="off")
    assert (target.family.name, target.warnings) == (profile, ())
    assert ("no other marker" in target.reasons["profile"]) == (profile != "derived")


async def test_a_model_type_alone_does_not_outweigh_bare_calls(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "qwen3"}')
    folder = folder_with(tmp_path, HISTORY.replace("CALL", AS_JSON) + PROMPT)
    target = await serving("m", "vllm").discover(model_dir=folder, engine_parsers="off")
    read = repair('{"name": "lend", "parameters": {}}', target.family, TOOLS)
    assert [call.name for call in read.tool_calls] == ["lend"]


@pytest.mark.parametrize(
    ("owner", "routes"),
    [
        ("vllm", rendering(ACME, "prompt", {"thinking": True})),
        ("sglang", rendering(ACME, "text", {"thinking": True}, ends_turns=False)),
    ],
)
async def test_with_no_folder_the_engine_renders_and_shows_its_own_default(owner, routes):
    target = await serving("m", owner, routes).discover(engine_parsers="off")
    assert target.reasons["profile"] == "derived from the engine's rendering of the chat template"
    assert_reads_acme(target, {})


async def test_llama_cpp_reports_its_template():
    engine = serving("m", "llamacpp", {"/props": {"chat_template": ACME, "eos_token": "<|fin|>"}})
    target = await engine.discover(engine_parsers="off")
    assert target.family.leaks == ("<|over|>", "<|fin|>")
    assert_reads_acme(target, {"thinking": True})


async def test_calls_that_nothing_reads_back_give_generic_and_say_what_failed(tmp_path):
    lossy = ACME.replace("arguments | tojson", "arguments | tojson | replace('<', '(')")
    target = await serving("m", "vllm").discover(model_dir=folder_with(tmp_path, lossy))
    assert target.family.name == "generic"
    assert "misreads the arguments of a call with awkward values" in target.warnings[0]


@pytest.mark.parametrize(
    ("template", "cause", "must_not_run"),
    [
        ("{% if %}", "syntax error", True),
        ("{{ raise_exception('No.') }}", "refuses a plain question (No)", False),
        ("{% set n = messages | length + 8 %}{{ n ** (n ** n) }}", "does not finish within 0.5 s", True),
        ("{{ 'x' * (messages | length * 10 ** 9) }}", "MiB of memory", True),
        ("x" * (1 << 20), "larger than 512 KiB", True),
    ],
    ids=["broken", "refusing", "endless", "greedy", "huge"],
)
async def test_an_unusable_template_leaves_the_choice_to_the_name(
    tmp_path, monkeypatch, template, cause, must_not_run
):
    monkeypatch.setattr(sandbox, "CPU_SECS", 0.5)
    engine = serving("GLM-4.7", "sglang")
    target = await engine.discover(model_dir=folder_with(tmp_path, template), engine_parsers="off")
    assert target.family.name == "glm-4.7"
    assert cause in target.warnings[0]
    assert bool(target.template_fault) == must_not_run


@pytest.mark.parametrize(("owner", "thinks"), [("vllm", True), ("sglang", False), ("tensorrt_llm", False)])
@pytest.mark.parametrize("settings", [{}, {"profile": "deepseek-v4.1"}])
async def test_the_engine_decides_whether_deepseek_v4_thinks_unasked(owner, thinks, settings):
    target = await serving("DeepSeek-V4-Flash", owner).discover(engine_parsers="off", **settings)
    assert target.family.name.startswith("deepseek-v4")
    assert [target.family.starts_in_reasoning(asked) for asked in (None, True, False)] == [
        thinks,
        True,
        False,
    ]


async def test_each_listed_model_has_its_own_profile_and_an_adapter_its_bases():
    cards = [
        {"id": "kimi-k2-tuned", "root": "/adapters/a", "parent": "coder"},
        {"id": "Kimi-K2.5", "root": "moonshotai/Kimi-K2.5"},
        {"id": "coder", "root": "Qwen/Qwen3-Coder-30B"},
        {"id": "helper", "root": "Qwen/Qwen3-Coder-30B"},
        {"id": "glm-4.7-style", "root": "/adapters/b", "parent": "Kimi-K2.5"},
    ]
    engine = Engine({"/v1/models": {"data": [card | {"owned_by": "vllm"} for card in cards]}})
    target = await engine.discover(engine_parsers="off")
    for name in ("coder", "helper", "kimi-k2-tuned", "coder:adapter"):
        assert target.for_model(name).family.name == "qwen3-coder"
    for name in ("Kimi-K2.5", "glm-4.7-style", "unlisted", None, ["coder"]):
        assert target.for_model(name).family.name == "kimi-k2.5"


async def test_a_capture_of_a_derived_profile_replays_without_the_template(
    start_proxy, engine, tokenmend, tmp_path
):
    path = tmp_path / "capture.jsonl"
    proxy = await start_proxy(capture_file=path, profile="auto", model_dir=folder_with(tmp_path, ACME))
    await traffic.exchange(proxy, engine, "one", OUTPUT, tools=TOOLS, thinking=True)
    await traffic.until(lambda: path.exists() and path.read_text().endswith("\n"))
    (tmp_path / "chat_template.jinja").unlink()
    report = json.loads((await tokenmend("replay", path, "--json")).out)
    repaired = report["choices"][0]["repaired"]
    assert (report["profile"], repaired["reasoning"], repaired["calls"][0]["name"]) == (
        "derived",
        "Check.",
        "lend",
    )


async def test_the_doctor_says_which_profile_and_why(engine, tokenmend, tmp_path):
    flags = ("--compare", "--model-dir", folder_with(tmp_path, ACME), "--only", "plain_answer")
    said = (await tokenmend("doctor", engine.url, *flags)).out
    assert said.splitlines()[1].startswith("Profile: derived (derived from the chat template")
