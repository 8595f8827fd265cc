"""Items that only a vendor's service writes, its own fields, and state that the proxy does not keep."""

import json
import random

import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase

from proxy.apis.messages import OWN_FIELDS as MESSAGES_FIELDS
from proxy.apis.responses import OWN_FIELDS as RESPONSES_FIELDS
from proxy.apis.responses import history as responses_history
from proxy.wire.errors import ApiError
from tests.apis.asking import prepare, text, user
from tests.apis.reading import GO, messages, responses
from tests.rewrites.test_laws import damaged
from tests.support import wire
from tests.support.work import lines_run


def test_responses_items_are_read_or_skipped():
    secret = {"type": "encrypted_content", "encrypted_content": "x"}
    added = {"definition": {"type": "shell"}}
    changes = {"add": [added], "remove": [{"type": "custom", "name": "patch"}]}
    history = [
        {"type": "compaction", "encrypted_content": "another server's"},
        {"type": "function_call", "call_id": "a", "name": "write"},
        {"type": "agent_message", "author": "scout", "content": [text("PING", "input_text"), secret]},
        {"type": "function_call_output", "call_id": "a", "output": "Done."},
        {"type": "configuration_update", "reasoning": {"effort": "low"}, "tools": changes},
        {"type": "novelty", "content": {"a": 1}},
    ]
    prepared = prepare(responses, responses.ask | {"input": history})
    assert [each["content"] for each in prepared.body["messages"]] == [
        "[summary of the earlier conversation omitted: this model cannot read it]",
        "",
        "Done.\n\n[Note]\nscout:\n\nPING\n\n[encrypted text omitted: this model cannot read it]",
    ]
    assert (list(prepared.turn.tools), prepared.body["reasoning_effort"]) == (["write", "shell"], "low")
    assert {"input.compaction", "input.novelty", "media.file"} <= set(prepared.dropped)


def test_messages_blocks_are_read_or_skipped():
    added = {"type": "tool_definition", "definition": {"name": "read", "input_schema": {}}}
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "write"}}
    summary = {"type": "compaction", "content": "SO FAR", "tool_changes": [removal]}
    history = [
        {"role": "assistant", "content": [summary, {"type": "fallback"}, text("Well.")]},
        {"role": "system", "content": [{"type": "tool_addition", "tool": added}]},
        *GO,
    ]
    prepared = prepare(messages, messages.ask | {"messages": history, "safeguards": [{"path": "/home/a"}]})
    assert prepared.body["messages"] == [user("SO FAR"), {"role": "assistant", "content": "Well."}, *GO]
    assert (list(prepared.turn.tools), "safeguards" in prepared.body) == (["read"], False)
    assert {"safeguards", "content.fallback"} <= set(prepared.dropped)


def test_only_fields_that_engines_know_pass():
    assert MessageCreateParamsBase.__annotations__.keys() - MESSAGES_FIELDS <= {
        "model",
        "messages",
        "temperature",
        "top_k",
        "top_p",
    }
    assert ResponseCreateParamsBase.__annotations__.keys() - RESPONSES_FIELDS <= {
        "model",
        "stream_options",
        "temperature",
        "top_p",
        "user",
    }


def test_a_thread_cannot_be_continued():
    assert "thread" not in prepare(messages, messages.ask | {"thread": {"type": "create"}}).body
    with pytest.raises(ApiError, match="whole conversation"):
        prepare(messages, messages.ask | {"thread": {"type": "continue", "previous_message_id": "m"}})


@pytest.mark.parametrize(
    ("setting", "thinking", "shown"),
    [("asked", None, False), ("always", None, True), ("always", {"type": "disabled"}, False)],
)
def test_reasoning_without_thinking(setting, thinking, shown):
    reply = wire.completion({"reasoning_content": "Hm.", "content": "Yes."})
    message = messages.whole(reply, request={"thinking": thinking}, messages_reasoning=setting)
    assert (message["content"][0]["type"] == "thinking") == shown


@pytest.mark.parametrize(
    ("status", "body", "advice"),
    [
        (404, {"detail": "Not Found"}, "whole conversation"),
        (405, {"detail": "Method Not Allowed"}, "whole conversation"),
        (404, {"error": {"message": "Response with id 'resp_1' not found."}}, None),
        (200, {"id": "resp_1"}, None),
    ],
)
async def test_a_route_that_needs_state(start_proxy, engine, status, body, advice):
    proxy = await start_proxy(store="off")

    async def answer(asked):
        asked.reply(body, status)

    engine.routes["/v1/responses/resp_1"] = answer
    async with proxy.get("/v1/responses/resp_1") as response:
        got = json.loads(await response.read())
    assert response.status == status
    assert advice in got["error"]["message"] if advice else got == body


def test_the_shortcut_for_plain_items_reads_them_as_the_general_path_does(monkeypatch):
    def outcome(item):
        try:
            prepared = prepare(responses, {"input": [user("Go."), item]})
        except ApiError as error:
            return error.message
        return prepared.body, prepared.dropped

    call = {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"}
    plain = [
        call,
        call | {"namespace": "files"},
        {"type": "function_call_output", "call_id": "a", "output": "Done."},
        {"type": "reasoning", "content": [text("Hm.")], "summary": [text("So.")], "encrypted_content": "x"},
        {"type": "message", "role": "assistant", "content": [text("Six.", "output_text")]},
    ]
    items = [*plain, *(each for item in plain for each in damaged(item))]
    with_shortcut = list(map(outcome, items))
    monkeypatch.setattr(responses_history, "_read_if_plain", lambda *_: False)
    assert list(map(outcome, items)) == with_shortcut


@pytest.mark.parametrize("api", [messages, responses], ids=["messages", "responses"])
def test_adding_tools_in_the_history_takes_linear_work(api):
    def work(count):
        names = [f"tool{number}" for number in range(count)]
        if api is messages:
            blocks = [{"type": "tool_addition", "tool": {"definition": {"name": name}}} for name in names]
            return lines_run(prepare, api, api.ask | {"messages": [user(blocks), *GO]})
        added = [{"definition": {"type": "function", "name": name}} for name in names]
        update = {"type": "configuration_update", "tools": {"add": added}}
        return lines_run(prepare, api, api.ask | {"input": [update, *GO]})

    assert work(400) < 2.2 * work(200)


def tools_update(**change):
    return {"type": "configuration_update", "tools": change}


def in_namespace(namespace, *names):
    return {"type": "namespace", "name": namespace, "tools": [{"type": "function", "name": n} for n in names]}


@pytest.mark.parametrize(
    "change",
    [{"replace": []}, {"remove": [in_namespace("sea")]}, {"add": [{"reference": in_namespace("sea")}]}],
)
def test_changing_every_tool_again_and_again_takes_linear_work(change):
    def work(count):
        tools = [in_namespace("sea", *(f"tool{number}" for number in range(count)))]
        choice = {"type": "allowed_tools", "tools": [in_namespace("sea")] * count}
        items = [*[tools_update(**change)] * count, *GO]
        return lines_run(prepare, responses, {"input": items, "tools": tools, "tool_choice": choice})

    assert work(200) < 2.2 * work(100)


def test_the_latest_change_to_a_tool_decides():
    declared = {"sea__a": "sea", "sea__b": "sea", "sky__a": "sky"}
    scopes = [in_namespace("sea"), in_namespace("sky"), in_namespace("sea", "a"), in_namespace("sky", "a")]
    chance = random.Random(0)
    for _ in range(200):
        offered, items = set(declared), []
        for _ in range(chance.randrange(6)):
            key, scope = chance.choice(["add", "remove", "replace"]), chance.choice(scopes)
            names = {name for name, namespace in declared.items() if namespace == scope["name"]}
            names = {name for name in names if not scope["tools"] or name.endswith("__a")}
            offered = {"add": offered | names, "remove": offered - names, "replace": names}[key]
            items.append(tools_update(**{key: [scope if key == "remove" else {"reference": scope}]}))
        tools = [in_namespace("sea", "a", "b"), in_namespace("sky", "a")]
        turn = prepare(responses, {"input": [*items, *GO], "tools": tools}).turn
        assert (set(turn.tools), turn.ruled_out) == (offered, declared.keys() - offered)
