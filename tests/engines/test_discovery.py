import json
from pathlib import Path

import pytest

from proxy.config import Config
from proxy.engines.discovery import discover

CAPTURES = Path(__file__).parents[1] / "captures"
CHAT = "/v1/chat/completions"


class Engine:
    """Answers each path with a value, or with a function of the request body."""

    def __init__(self, answers):
        self.answers, self.asked = answers, []

    async def fetch(self, path, body):
        self.asked.append(path)
        answer = self.answers.get(path)
        return answer(body) if callable(answer) else answer

    async def discover(self, **settings):
        return await discover(Config(upstream="http://engine", **settings), self.fetch)


def recorded(name):
    answers = {}
    for request in (CAPTURES / name).glob("*.request.http"):
        if request.name.startswith(("models.", "chat.", "info_")) and "metrics" not in request.name:
            response = request.with_name(request.name.replace("request", "response"))
            answers[request.read_text().split()[1]] = json.loads(response.read_text().split("\n\n", 1)[1])
    return Engine(answers)


def serving(model, owner, routes=None, **card):
    return Engine({"/v1/models": {"data": [{"id": model, "owned_by": owner, **card}]}, **(routes or {})})


@pytest.mark.parametrize(
    ("capture", "dialect", "parsers"),
    [
        ("sglang-1.0.1", "sglang", (False, True)),
        ("sglang-1.0.1-rust-http", "sglang", (False, True)),
        ("vllm-0.35.0", "vllm", (False, True)),
        ("llama.cpp-9222", "generic", (False, False)),
    ],
)
async def test_recorded_engines_are_recognised(capture, dialect, parsers):
    target = await recorded(capture).discover(profile="kimi-k2.5")
    assert (target.dialect.name, target.model, target.model_dir) == (
        dialect,
        "Qwen3-8B" if dialect == "vllm" else "smol",
        None,
    )
    assert (target.splits_reasoning, target.parses_calls) == parsers
    assert target.reasons.keys() == {"engine", "profile", "parsers", "model_dir"}


async def test_an_unknown_model_is_generic_with_a_warning_and_no_probe():
    engine = recorded("vllm-0.35.0")
    engine.answers["/v1/models"]["data"][0] |= {"id": "tuned", "root": "tuned"}
    target = await engine.discover()
    assert target.family.name == "generic"
    assert "--profile" in target.warnings[0]
    assert not target.splits_reasoning  # or vLLM would get a thinking budget that it may refuse
    assert CHAT not in engine.asked


async def test_the_engines_folder_gives_the_family_and_the_eos_ids(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "kimi_k25", "eos_token_id": 7}')
    target = await serving("prod", "vllm", root=str(tmp_path)).discover(engine_parsers="on")
    assert (target.family.name, target.eos_ids, target.model_dir) == ("kimi-k2.5", (7,), tmp_path)
    assert target.warnings == ()


async def test_broken_files_are_a_warning(tmp_path):
    (tmp_path / "config.json").write_text("{")
    target = await serving("Kimi-K2.5", "vllm", root=str(tmp_path)).discover(engine_parsers="on")
    assert (target.family.name, target.model_dir) == ("kimi-k2.5", None)
    assert "config.json is not valid JSON" in target.warnings[0]


async def test_an_older_sglang_names_its_parsers_among_its_launch_arguments():
    routes = {
        "/get_model_info": {"model_path": "moonshotai/Kimi-K2.5"},
        "/get_server_info": {"reasoning_parser": "kimi_k2", "tool_call_parser": None},
    }
    target = await serving("prod", "sglang", routes).discover()
    assert (target.family.name, target.splits_reasoning, target.parses_calls) == ("kimi-k2.5", True, False)


async def test_settings_win_and_contradictions_are_warned_of():
    engine = serving("Kimi-K2.5", "vllm", {"/model_info": {"tool_call_parser": "kimi_k2"}})
    target = await engine.discover(engine="sglang", profile="kimi-k2", engine_parsers="off")
    assert (target.dialect.name, target.family.name, target.model) == ("sglang", "kimi-k2", "Kimi-K2.5")
    assert (target.splits_reasoning, target.parses_calls) == (False, False)
    assert [warning.split()[0] for warning in target.warnings] == [
        "--engine",
        "--profile",
        "--engine-parsers",
    ]
    assert CHAT not in engine.asked


@pytest.mark.parametrize("splits", [True, False])
@pytest.mark.parametrize("parses", [True, False])
async def test_vllms_parsers_are_probed(splits, parses):
    def chat(body):
        assert body["max_tokens"] <= 16
        if "tools" in body and not parses:
            return None
        return {"choices": [{"message": {"reasoning" if splits else "content": "Hm"}}]}

    target = await serving("Kimi-K2.5", "vllm", {CHAT: chat}).discover()
    assert (target.splits_reasoning, target.parses_calls, target.warnings) == (splits, parses, ())


async def test_a_failed_probe_is_a_warning():
    target = await serving("Kimi-K2.5", "tensorrt_llm").discover()
    assert (target.dialect.name, target.splits_reasoning, target.parses_calls) == ("trtllm", False, False)
    assert "--engine-parsers" in target.warnings[0]


@pytest.mark.parametrize(
    "junk", [None, "ok", [], {"data": []}, {"data": [7]}, {"data": [{"id": [], "root": 1}]}]
)
async def test_junk_answers_leave_the_settings_in_force(junk):
    engine = Engine(dict.fromkeys(["/v1/models", "/model_info", "/server_info", CHAT], junk))
    target = await engine.discover(engine="sglang", profile="kimi-k2.5")
    assert (target.dialect.name, target.family.name, target.model) == ("sglang", "kimi-k2.5", None)


async def test_an_unreachable_engine_is_the_callers_to_handle():
    def refuse(body):
        raise ConnectionError

    with pytest.raises(ConnectionError):
        await Engine({"/v1/models": refuse}).discover()


async def test_a_model_that_never_reasons_is_not_probed_for_it():
    engine = serving("Kimi-K2-Instruct", "tensorrt_llm")
    assert (await engine.discover()).warnings == ()
    assert CHAT not in engine.asked
