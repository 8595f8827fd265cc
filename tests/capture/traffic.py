"""Requests that a scripted Kimi K2.5 answers badly."""

import asyncio
import json

from tests.support import wire

PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
TOOLS = [wire.tool("tide_table", port="string", days="integer")]
REASONING = "The user wants two days of tides for port 372. The tide table has that."
CALL = wire.kimi_call("tide_table", '{"port": 372, "days": "2"}', 1)
BROKEN = f"{REASONING}</think>Let me look that up.{CALL}<|im_end|>"
PAST_CALL = {"id": "call_9f2c", "type": "function", "function": {"name": "tide_table", "arguments": ""}}
HISTORY = [
    {"role": "user", "content": "Get the tides."},
    {"role": "assistant", "content": "", "tool_calls": [PAST_CALL]},
    {"role": "tool", "name": "tide_table", "tool_call_id": "call_9f2c", "content": "Which port?"},
    {"role": "user", "content": "Port 372, for two days."},
]


async def exchange(proxy, engine, request_id, text, pause=0, finish="stop", **fields):
    """The engine streams the text in small pieces. Returns the client's body."""
    pieces = [text[at : at + 4] for at in range(0, len(text), 4)]
    usage = {"prompt_tokens": 184, "completion_tokens": len(pieces)}
    *events, done = wire.stream(*pieces, finish=finish)

    @engine.on_chat
    async def answer(asked):
        asked.begin()
        await asyncio.sleep(pause * 20)
        for event in [*events, wire.event({**wire.HEADER, "choices": [], "usage": usage}), done]:
            await asked.send(event)
            await asyncio.sleep(pause)
        asked.end()

    return (await proxy.chat({"X-Request-Id": request_id}, stream=True, **fields)).data


async def assorted(proxy, engine, pause=0):
    """Five requests. The last needs the most repairs."""
    off = {"thinking": {"type": "disabled"}}
    await exchange(proxy, engine, "chat-51d0", "High tide is at 14:05.", pause, **off)
    fenced = '```json\n{"high": "14:05"}\n```\nHope that helps!'
    as_json = {"response_format": {"type": "json_object"}}
    await exchange(proxy, engine, "extract-07be", fenced, pause, **off, **as_json)
    refuses(engine, 400, "The prompt is too long.")
    await proxy.chat({"X-Request-Id": "agent-3c44-turn-9"})
    await exchange(proxy, engine, "chat-88a1", "The table says 14:05.</think>At 14:05.[EOS]", pause)
    await exchange(proxy, engine, "agent-7f3a-turn-2", BROKEN, pause, tools=TOOLS, messages=HISTORY)


async def until(probe):
    """A request is recorded just after its reply has ended."""
    async with asyncio.timeout(20):
        while not (result := probe()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return result


def session(api, turns, system="You read tide tables.", **fields):
    """An agent's request after so many calls, each with an id that Kimi would not have made."""
    name, schema = "tide_table", TOOLS[0]["function"]["parameters"]
    items = [{"role": "user", "content": "Get the tides of every port."}]
    for turn in range(turns):
        call_id, arguments, result = f"call_{turn:04x}", {"port": str(turn)}, f"High tide at port {turn}."
        function = {"name": name, "arguments": json.dumps(arguments)}
        if api == "chat":
            call = {"id": call_id, "type": "function", "function": function}
            items.append({"role": "assistant", "content": "", "tool_calls": [call]})
            items.append({"role": "tool", "tool_call_id": call_id, "content": result})
        elif api == "messages":
            use = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
            items.append({"role": "assistant", "content": [use]})
            answer = {"type": "tool_result", "tool_use_id": call_id, "content": result}
            items.append({"role": "user", "content": [answer]})
        else:
            items.append({"type": "function_call", "call_id": call_id, **function})
            items.append({"type": "function_call_output", "call_id": call_id, "output": result})
    if api == "chat":
        own = {"messages": [{"role": "system", "content": system}, *items], "tools": TOOLS}
    elif api == "messages":
        tools = [{"name": name, "input_schema": schema}]
        own = {"system": system, "messages": items, "tools": tools, "max_tokens": 4096}
    else:
        tools = [{"type": "function", "name": name, "parameters": schema}]
        own = {"instructions": system, "input": items, "tools": tools}
    return {"model": "m", **own, **fields}


async def ask(proxy, api, request_id, body, **headers):
    """The response, with its whole body in `data`."""
    async with proxy.post(PATHS[api], json=body, headers={"X-Request-Id": request_id, **headers}) as response:
        response.data = await response.read()
        return response


def refuses(engine, status, message):
    @engine.on_chat
    async def refuse(asked):
        asked.reply({"error": {"message": message}}, status)


def answers(engine, *texts, pause=0, **extra):
    """The engine's next attempts write these texts, and the last one from then on."""
    left = list(texts)

    @engine.on_chat
    async def answer(asked):
        text = left.pop(0) if len(left) > 1 else left[0]
        if not asked.json.get("stream"):
            return asked.reply(wire.completion(text, **extra))
        asked.begin()
        pieces = [text[at : at + 64] for at in range(0, len(text), 64)]
        for event in wire.stream(*pieces, usage="stream_options" in asked.json):
            await asked.send(event)
            await asyncio.sleep(pause)
        return asked.end()


def turn(task, *steps, system="You are an agent.", **fields):
    """A Chat request. Each step is a command that was run, and its result."""
    messages = [{"role": "system", "content": system}, {"role": "user", "content": task}]
    for number, (command, result) in enumerate(steps):
        function = {"name": "sh", "arguments": json.dumps({"command": command})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return {"model": "m", "messages": messages, "tools": [wire.tool("sh", command="string")], **fields}
