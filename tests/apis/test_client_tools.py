"""Tools that the client runs, hosted tools, and Chat's other tool forms."""

import json
from types import SimpleNamespace

import openai
import pytest
from anthropic.types import beta
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from proxy.apis.chat import CHAT
from proxy.wire.errors import ApiError
from tests.apis.asking import chat_call, prepare, result, user
from tests.apis.reading import GO, call, messages, responses, said
from tests.support import wire

chat = SimpleNamespace(api=CHAT)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
WRITE = wire.tool("write", text="string")
PATCH = {"type": "custom", "custom": {"name": "patch"}}
EXIT = {"stdout": "Friday", "stderr": "oh", "outcome": {"type": "exit", "exit_code": 2}}


def item_for(tool, arguments):
    """It is the same streamed and whole, and the SDK reads both."""
    request = {"tools": [{"type": tool}]}
    pieces = said(call(0, "", tool), *(call(0, letter) for letter in arguments), finish="tool_calls")
    (streamed,) = responses.accumulate(responses.stream(pieces, request=request)).response.output
    reply = wire.completion({"tool_calls": [chat_call("call_0", tool, arguments)]}, "tool_calls")
    (whole,) = Response.model_validate(responses.whole(reply, request=request)).output
    shared = {"type", "call_id", "action", "operation", "arguments"}
    assert streamed.model_dump(include=shared) == whole.model_dump(include=shared)
    return whole.to_dict()


@pytest.mark.parametrize(
    ("tool", "arguments", "output", "seen"),
    [
        ("shell", {"commands": ["date"]}, {"output": [EXIT]}, "stdout:\nFriday\nstderr:\noh\nexit code: 2"),
        ("local_shell", {"command": ["ls", "-l"], "timeout_ms": 5}, {"output": "a"}, "a"),
        ("apply_patch", {"type": "create_file", "path": "a", "diff": "+潮\n"}, {"status": "failed"}, "Error"),
        ("apply_patch", {"type": "delete_file", "path": "a"}, {"status": "completed"}, "completed"),
    ],
)
def test_a_built_in_call_comes_back_as_the_model_wrote_it(tool, arguments, output, seen):
    item = item_for(tool, json.dumps(arguments))
    assert item["type"] == f"{tool}_call"
    named = {"id": item["id"]} if tool == "local_shell" else {"call_id": item["call_id"]}
    history = [*GO, item, {"type": f"{tool}_call_output", **named, **output}]
    _, turn, answer = prepare(responses, {"input": history}).body["messages"]
    function = turn["tool_calls"][0]["function"]
    assert (function["name"], json.loads(function["arguments"])) == (tool, arguments)
    assert answer == result(item["call_id"], seen)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("shell", '{"commands": ["rm -r /tmp/a'),
        ("shell", '{"cmd": "date"}'),
        ("apply_patch", '{"type": "create_file", "path": "a"}'),
        ("apply_patch", '{"type": "move_file", "path": "a", "diff": ""}'),
    ],
)
def test_arguments_that_do_not_fit_are_never_run(tool, arguments):
    item = item_for(tool, arguments)
    assert (item["type"], item["arguments"]) == ("function_call", arguments)


def test_anthropic_tools_have_their_schemas():
    kinds = ("bash_20250124", "text_editor_20250124", "text_editor_20250728", "memory_20250818")
    request = messages.ask | {"tools": [{"type": kind, "name": kind} for kind in kinds]}
    bash, old, new, memory = (each["properties"] for each in prepare(messages, request).turn.tools.values())
    assert bash.keys() == {"command", "restart"}
    assert ("undo_edit" in old["command"]["enum"], "insert_text" in old) == (True, False)
    assert ("undo_edit" in new["command"]["enum"], "insert_text" in new) == (False, True)
    names = [name.title().replace("_", "") for name in memory["command"]["enum"]]
    commands = [getattr(beta, f"BetaMemoryTool20250818{name}Command") for name in names]
    assert memory.keys() == {field for command in commands for field in command.model_fields}


@pytest.mark.parametrize(
    ("api", "ask", "hosted"),
    [
        (messages, messages.ask, {"type": "web_search_20250305", "name": "web_search"}),
        (responses, responses.ask, {"type": "shell", "environment": {"type": "container_auto"}}),
        (chat, wire.ASK | {"tools": [WRITE]}, {"type": "web_search"}),
    ],
)
def test_hosted_tools_are_refused_only_when_no_other_is_left(api, ask, hosted):
    assert not prepare(api, ask | {"tools": [hosted]}, hosted_tools="drop").turn.tools
    assert prepare(api, ask | {"tools": [hosted, *ask["tools"]]}).turn.tools
    assert not prepare(api, ask | {"tools": []}).turn.tools
    with pytest.raises(ApiError, match="vendor"):
        prepare(api, ask | {"tools": [hosted]})


@pytest.fixture
async def complete(start_proxy):
    proxy = await start_proxy(profile="kimi-k2")
    async with openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="key", max_retries=0) as client:

        async def run(stream, **fields):
            reply = await client.chat.completions.create(model="m", stream=stream, **fields)
            if not stream:
                return ChatCompletion.model_validate(reply.to_dict()).choices[0]
            state = ChatCompletionStreamState()
            async for chunk in reply:
                state.handle_chunk(chunk)
            return state.current_completion_snapshot.choices[0]

        yield run


@both_ways
async def test_a_legacy_function_loop(complete, engine, stream):
    engine.says(*wire.kimi_call("write", '{"text": "a b"}'), wire.kimi_call("write", '{"text": "c"}', 1))
    choice = await complete(stream, messages=GO, functions=[WRITE["function"]])
    made = choice.message.function_call
    assert (made.name, json.loads(made.arguments)) == ("write", {"text": "a b"})
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)

    turn = {"role": "assistant", "content": None, "function_call": made.to_dict()}
    await complete(stream, messages=[*GO, turn, {"role": "function", "name": "write", "content": "Done."}])
    _, turn, answer = engine.generations[-1].json["messages"]
    assert (turn["tool_calls"][0]["id"], answer["role"]) == (answer["tool_call_id"], "tool")


@both_ways
async def test_a_custom_tool_loop(complete, engine, stream):
    arguments = json.dumps({"input": 'a "潮"\n'})
    engine.says(*wire.kimi_call("patch", arguments), *wire.kimi_call("write", '{"text": "c"}', 1))
    custom, function = (await complete(stream, messages=GO, tools=[PATCH, WRITE])).message.tool_calls
    custom = custom.to_dict(warnings=False)
    assert (custom["type"], custom["custom"]) == ("custom", {"name": "patch", "input": 'a "潮"\n'})
    assert json.loads(function.function.arguments) == {"text": "c"}

    await complete(
        stream, messages=[*GO, {"role": "assistant", "tool_calls": [custom]}, result(custom["id"], "Ok.")]
    )
    (sent,) = engine.generations[-1].json["messages"][1]["tool_calls"]
    assert json.loads(sent["function"]["arguments"]) == json.loads(arguments)


def test_choices_in_other_forms():
    def turn(**fields):
        return prepare(chat, {"messages": [user("Go.")], **fields}).turn

    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [PATCH]}}
    narrowed = turn(tools=[WRITE, PATCH], tool_choice=allowed)
    assert (list(narrowed.tools), narrowed.tool_choice) == (["patch"], "required")
    assert turn(tools=[WRITE, PATCH], tool_choice=PATCH).named_tool == "patch"
    assert turn(functions=[WRITE["function"]], function_call={"name": "write"}).named_tool == "write"
    with pytest.raises(ApiError, match="only tools that are in"):
        turn(tools=[WRITE], tool_choice=allowed)
