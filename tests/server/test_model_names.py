"""Which model a name reaches, and the model list in Anthropic's shape."""

import json

import anthropic
import pytest

from proxy.config import Config
from proxy.engines.discovery import discover
from tests.support import wire

ONE = [{"id": "glm", "root": "/glm"}, {"id": "gpt-4-alike", "root": "/glm"}]  # under two names
TWO = [{"id": "glm"}, {"id": "qwen"}]
TUNED = [{"id": "glm"}, {"id": "sql", "parent": "glm"}]


async def target_of(cards, owner="vllm", aliases=()):
    async def fetch(path, body):
        return {"data": [card | {"owned_by": owner} for card in cards]} if path == "/v1/models" else None

    return await discover(Config(upstream="http://engine", engine_parsers="off", model_alias=aliases), fetch)


async def test_a_hosted_name_reaches_the_only_model():
    one, two, tuned = [await target_of(cards) for cards in (ONE, TWO, TUNED)]
    for name in (
        *("claude-opus-5-6", "claude-sonnet-4-5[1m]", "us.anthropic.claude-haiku-4-5-v1:0", "Claude-3"),
        *("gpt-6.3-astra", "gpt-4o", "gpt-10", "openai/gpt-5", "o3", "o4-mini", "codex-mini-latest"),
        *("chatgpt-4o-latest", "gemini-3-pro", "grok-4"),
    ):
        assert [target.served_name(name) for target in (one, two, tuned)] == ["glm", name, name]


async def test_a_listed_name_and_any_other_stay_as_they_are():
    target = await target_of(ONE)
    for name in (
        *("gpt-4-alike", "gpt-oss-120b", "openai/gpt-oss-20b", "gpt-2", "gpt-j-6b", "olmo-3", "sql", ""),
        *("acme/claude-distilled", "claude-x:sql"),
    ):
        assert target.served_name(name) == name


@pytest.mark.parametrize("owner", ["sglang", "tensorrt_llm"])
async def test_an_engine_that_serves_any_name_is_asked_for_its_own(owner):
    target = await target_of(TUNED, owner)
    assert [*map(target.served_name, ("typo", "sql", "glm:sql"))] == ["glm", "sql", "glm:sql"]


async def test_the_first_alias_that_matches_wins_and_none_hides_a_listed_name():
    target = await target_of(
        TWO, aliases=("claude-haiku-*=qwen", "big[1m]=qwen", "qwen=glm", "x=nil", "*=glm")
    )
    names = ("claude-haiku-5", "big[1m]", "big1", "qwen")
    assert [*map(target.served_name, names)] == ["qwen", "qwen", "glm", "qwen"]
    about_aliases = [warning for warning in target.warnings if "--model-alias" in warning]
    assert ["qwen" in about_aliases[0], "nil" in about_aliases[1], len(about_aliases)] == [True, True, 2]


@pytest.mark.parametrize("text", ["fast", "=glm", "fast= "])
async def test_an_alias_needs_both_names(tokenmend, text):
    ran = await tokenmend("serve", "--upstream", "http://127.0.0.1:1", "--model-alias", text)
    assert (ran.code, "NAME=MODEL" in ran.err) == (2, True)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/responses"])
async def test_an_alias_gets_its_models_profile_and_the_reply_names_that_model(engine, start_proxy, path):
    engine.routes["/v1/models"] = {"data": [{"id": "Qwen3-Coder-30B"}, {"id": "Kimi-K2.5"}]}

    @engine.on_chat
    async def answer(asked):
        asked.reply(wire.completion("Hm.</think>Six.", model=asked.json["model"]))

    proxy = await start_proxy(profile="auto", model_alias=("smart=Kimi-K2.5",))
    prompt = {"input": "Go."} if path == "/v1/responses" else {**wire.ASK, "max_tokens": 9}
    async with proxy.post(path, json={**prompt, "model": "smart"}) as response:
        reply = await response.json()
    assert engine.generations[-1].json["model"] == reply["model"] == "Kimi-K2.5"
    assert '"Six."' in json.dumps(reply)


async def test_anthropics_sdk_reads_the_model_list_and_openais_is_the_engines(engine, proxy):
    listing = {"data": [{"id": "zai/glm", "created": 1790000000, "max_model_len": 8192}, "junk", {"id": 3}]}
    engine.routes["/v1/models"] = listing
    async with anthropic.AsyncAnthropic(base_url=proxy.url, api_key="unused", max_retries=0) as client:
        (model,) = [model async for model in client.models.list()]
        anthropic.types.ModelInfo.model_validate(model.to_dict())
        assert (model.id, model.max_input_tokens, model.created_at.timestamp()) == (
            "zai/glm",
            8192,
            1790000000,
        )
        assert await client.models.retrieve("zai/glm") == model
        with pytest.raises(anthropic.NotFoundError):
            await client.models.retrieve("other")
    async with proxy.get("/v1/models") as response:
        assert await response.json() == listing


async def test_claude_codes_hello_is_answered_without_a_key(start_proxy):
    proxy = await start_proxy(api_key=("secret",))
    for method in ("HEAD", "GET"):
        async with proxy.http.request(method, f"{proxy.url}/api/hello") as response:
            assert response.status == 200
