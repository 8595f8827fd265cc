"""Probes of tool calls."""

from dataclasses import replace
from typing import Any

from proxy.capture.answers import Answer, AnsweredCall, json_object, parts
from proxy.tools.doctor.probe import (
    IN_THE_ENGINE,
    MARKER,
    Endpoint,
    Fault,
    Finding,
    Group,
    Response,
    Skip,
    Weak,
    at_an_edge,
    by_fixer,
    by_rewrite,
    call_in_text,
    out_of_tokens,
    same_both_ways,
)
from proxy.wire import frames, jsonio
from proxy.wire.jsonio import JsonObject

CALLS = Group()

_NEEDS_GRAMMAR = "Serve through tokenmend (rewrite tool_choice), and give the engine a grammar backend."


def _tool(name: str, description: str, **properties: JsonObject) -> JsonObject:
    schema: JsonObject = {"type": "object", "properties": properties, "required": [*properties]}
    schema["additionalProperties"] = False
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


CITIES = ["Paris", "Rome"]
WEATHER = _tool("get_weather", "The weather in one city.", city={"type": "string", "enum": CITIES})
CLOCK = _tool("get_time", "The time now.")
BOOKING_TYPES = {"room": ("string", str), "nights": ("integer", int), "breakfast": ("boolean", bool)}
BOOKING = _tool(
    "book_room", "Books a room.", **{key: {"type": kind} for key, (kind, _) in BOOKING_TYPES.items()}
)

ONE_CITY = "What is the weather in Paris? Use the tool."
TWO_CITIES = "What is the weather in Paris and in Rome? Call the tool for both at once."
NAMED = {"type": "function", "function": {"name": "get_weather"}}


async def chosen_calls(
    endpoint: Endpoint, prompt: str | list[JsonObject], tool: JsonObject = WEATHER, **fields: Any
) -> list[AnsweredCall]:
    """The calls that the model chose to make. If there are none, this finds out whose doing that is."""
    reply = await endpoint.ask(prompt, tools=[tool], **{"stream": False, **fields})
    answer = reply.answer
    if answer.calls:
        out_of_tokens(answer)
        return answer.calls
    name = tool["function"]["name"]
    # A model may draft a call while it thinks, and then answer without it.
    text = answer.content if answer.content.strip() else answer.reasoning
    if answer.finish != "length" and call_in_text(text, name):
        raise Fault(f"the call came as text: “{text}”", by_fixer("calls"))
    if answer.finish == "tool_calls":
        raise Fault("finish_reason is tool_calls, but there is no call", by_fixer("calls"))
    without = await endpoint.ask(ONE_CITY, max_tokens=1)
    offered = await endpoint.ask(ONE_CITY, tools=[WEATHER], max_tokens=1)
    if (count := without.usage.tokens("prompt_tokens")) and count == offered.usage.tokens("prompt_tokens"):
        raise Weak("the model's chat template leaves tools out of the prompt")
    out_of_tokens(answer)
    raise Weak(f"the model made no call: “{answer.content}”")


async def calls_to_judge(
    endpoint: Endpoint, prompt: str, tool: JsonObject = WEATHER, **fields: Any
) -> list[AnsweredCall]:
    """One cause is one failure: a probe that needs a call does not repeat why there is none."""
    try:
        return await chosen_calls(endpoint, prompt, tool, **fields)
    except Fault:
        await _skip_if_no_call_arrives(endpoint)
        raise


async def _skip_if_no_call_arrives(endpoint: Endpoint) -> None:
    try:
        await chosen_calls(endpoint, ONE_CITY)
    except Fault:
        raise Skip("no call arrives; see single_call") from None


async def any_call(endpoint: Endpoint, stream: bool) -> Response:
    """A reply with a call: one that the model chose, or else a forced one."""
    chosen = await endpoint.send(ONE_CITY, tools=[WEATHER], stream=stream)
    if not chosen.problem and chosen.answer.calls:
        return chosen
    try:
        forced_call(forced := await strict_reply(endpoint, stream))
    except Finding:
        raise Skip("no call arrives; see single_call and strict_call") from None
    return forced


async def strict_reply(endpoint: Endpoint, stream: bool) -> Response:
    tool = {"type": "function", "function": {**WEATHER["function"], "strict": True}}
    return await endpoint.ask("What is the weather in Oslo?", tools=[tool], tool_choice=NAMED, stream=stream)


def forced_call(reply: Response) -> AnsweredCall:
    """A grammar makes even the weakest model call, so prose here is the server's doing."""
    answer = reply.answer
    if answer.calls:
        return answer.calls[0]
    out_of_tokens(answer)
    if "{" in (text := answer.content or answer.reasoning):
        raise Fault(f"the call came as text: “{text}”", by_fixer("calls"))
    raise Fault(f"no call, but “{text}”")


def arguments_of(call: AnsweredCall) -> JsonObject:
    arguments = json_object(call.arguments)
    if arguments is not None:
        return arguments
    if not call.arguments.strip() or MARKER.search(call.arguments) or "}{" in call.arguments:
        raise Fault(f"the arguments are “{call.arguments}”")
    raise Weak(f"the model wrote broken JSON: {call.arguments}", "Serve with --guided-calls always.")


def canonical(arguments: str) -> str:
    value = json_object(arguments)
    return arguments if value is None else jsonio.dumps_text(value)


def history(arguments: str, call_id: str = "call_1") -> list[JsonObject]:
    call = {"id": call_id, "type": "function", "function": {"name": "get_weather", "arguments": arguments}}
    return [
        {"role": "user", "content": ONE_CITY},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": "17 degrees and sunny"},
    ]


@CALLS.probe(by_fixer("calls"))
async def single_call(endpoint: Endpoint) -> str:
    """A call arrives in tool_calls, with JSON arguments."""
    (call, *_) = await chosen_calls(endpoint, ONE_CITY)
    return f"{call.name} {jsonio.dumps_text(arguments_of(call))}"


@CALLS.probe(by_fixer("call_shape"))
async def call_finish_reason(endpoint: Endpoint) -> str:
    """A turn that calls a tool ends as tool_calls."""
    for stream in (False, True):
        answer = (await any_call(endpoint, stream)).answer
        out_of_tokens(answer)
        if answer.finish != "tool_calls":
            raise Fault(f"finish_reason is {answer.finish or 'missing'}{' in a stream' if stream else ''}")
    return "streamed and not"


@CALLS.probe(by_fixer("call_shape"))
async def call_deltas(endpoint: Endpoint) -> str:
    """A streamed call has an index from 0, and its id, type and name once, in its first delta."""
    reply = await any_call(endpoint, stream=True)
    started = 0
    for entry in (entry for part in parts(reply.body) for entry in frames.call_entries(part.message)):
        index, function = entry.get("index"), entry.get("function")
        name = function.get("name") if isinstance(function, dict) else None
        if type(index) is not int or not 0 <= index <= started:
            raise Fault(f"the index should be at most {started}: {jsonio.dumps_text(entry)}")
        if index == started and not (name and entry.get("id") and entry.get("type") == "function"):
            raise Fault(f"a first delta lacks its id, type or name: {jsonio.dumps_text(entry)}")
        if index < started and (name or entry.get("id")):
            raise Fault(f"a later delta has an id or a name: {jsonio.dumps_text(entry)}")
        started = max(started, index + 1)
    return "well formed"


@CALLS.probe("Launch the engine without its parsers, and serve through tokenmend with --engine-parsers off.")
async def streamed_call(endpoint: Endpoint) -> str:
    """A streamed call equals one that is not streamed."""

    async def ask(stream: bool, take: int) -> Answer:
        answer = (await endpoint.ask(ONE_CITY, take, tools=[WEATHER], stream=stream)).answer
        calls = [AnsweredCall("", call.name, canonical(call.arguments)) for call in answer.calls]
        return replace(answer, reasoning="", content="", calls=calls)

    if not (await same_both_ways(ask)).calls:
        await calls_to_judge(endpoint, ONE_CITY)
    return "they are equal"


@CALLS.probe(by_fixer("calls"))
async def parallel_calls(endpoint: Endpoint) -> str:
    """Two calls in one turn stay apart, each with its own id."""
    calls = await chosen_calls(endpoint, TWO_CITIES, stream=True)
    for call in calls:
        arguments_of(call)
    if len(calls) < 2:
        raise Weak("the model made one call")
    if len({call.id for call in calls} - {""}) < len(calls):
        raise Fault(f"the ids are {[call.id for call in calls]}", by_fixer("call_shape"))
    return f"{len(calls)} calls"


@CALLS.probe(by_fixer("call_shape"))
async def parallel_calls_off(endpoint: Endpoint) -> str:
    """parallel_tool_calls: false gives one call."""
    if (count := len(await chosen_calls(endpoint, TWO_CITIES, parallel_tool_calls=False))) > 1:
        raise Fault(f"{count} calls")
    return "one call"


@CALLS.probe(by_fixer("coercion"))
async def argument_types(endpoint: Endpoint) -> str:
    """Each argument has its schema's type."""
    (call, *_) = await calls_to_judge(endpoint, "Book room 204 for 2 nights, with breakfast.", BOOKING)
    arguments = arguments_of(call)
    for key, (kind, python_type) in BOOKING_TYPES.items():
        if type(value := arguments.get(key)) is python_type:
            continue
        if str(value).lower() in ("204", "2", "true"):
            raise Fault(f"{key} should be of type {kind}: {call.arguments}")
        raise Weak(f"the model gave no usable {key}: {call.arguments}", "Serve with --guided-calls always.")
    return call.arguments


@CALLS.probe(by_fixer("call_shape"))
async def no_arguments(endpoint: Endpoint) -> str:
    """A call with no arguments has {}."""
    (call, *_) = await calls_to_judge(endpoint, "What time is it? Use the tool.", CLOCK, stream=True)
    arguments_of(call)
    return call.arguments


@CALLS.probe(_NEEDS_GRAMMAR)
async def required_call(endpoint: Endpoint) -> str:
    """tool_choice: required gives a call."""
    reply = await endpoint.ask(ONE_CITY, tools=[WEATHER], tool_choice="required", stream=True)
    return forced_call(reply).name


@CALLS.probe(_NEEDS_GRAMMAR)
async def named_call(endpoint: Endpoint) -> str:
    """A named tool_choice gives a call to that tool, whatever the prompt asks for."""
    reply = await endpoint.ask("What time is it in Rome?", tools=[CLOCK, WEATHER], tool_choice=NAMED)
    if (name := forced_call(reply).name) != "get_weather":
        raise Fault(f"get_weather was named, and {name} was called")
    return name


@CALLS.probe("Serve through tokenmend with --guided-calls strict, and give the engine a grammar backend.")
async def strict_call(endpoint: Endpoint) -> str:
    """The arguments of a strict tool fit its schema."""
    reply = await strict_reply(endpoint, stream=False)
    call = forced_call(reply)
    if json_object(call.arguments) not in [{"city": city} for city in CITIES]:
        out_of_tokens(reply.answer)
        raise Fault(f"city must be Paris or Rome: {call.arguments}")
    return call.arguments


@CALLS.probe(IN_THE_ENGINE)
async def tool_choice_none(endpoint: Endpoint) -> str:
    """tool_choice: none gives no call."""
    if calls := (await endpoint.ask(ONE_CITY, tools=[WEATHER], tool_choice="none")).answer.calls:
        raise Fault(f"{calls[0].name} was called")
    return "no call"


@CALLS.probe(by_rewrite("call_ids"))
async def tool_result(endpoint: Endpoint) -> str:
    """The model answers from a tool's result."""
    answer = (await endpoint.ask(history('{"city": "Paris"}'), tools=[WEATHER])).answer
    if token := at_an_edge(answer.content):
        raise Fault(f"{token} is in “{answer.content}”", by_fixer("leaks"))
    if "17" not in answer.content:
        raise Weak(f"the model did not use the result: “{answer.content}”")
    return f"“{answer.content}”"


@CALLS.probe(
    "Serve through tokenmend (rewrite call_ids, fixer calls), with --profile set to the model's family."
)
async def second_call(endpoint: Endpoint) -> str:
    """A call in a later turn arrives, with an id that the history does not have."""
    (first, *_) = await calls_to_judge(endpoint, ONE_CITY)
    later = [{"role": "assistant", "content": "17 degrees."}, {"role": "user", "content": "And in Rome?"}]
    (call, *_) = await chosen_calls(endpoint, [*history('{"city": "Paris"}', first.id or "call_1"), *later])
    if call.id == first.id:
        raise Fault(f"both turns have the id “{call.id}”", by_fixer("call_shape"))
    return f"{first.id}, then {call.id}"


@CALLS.probe(by_rewrite("call_arguments"))
async def broken_history(endpoint: Endpoint) -> str:
    """A past call whose arguments were cut does not make every later request fail."""
    await endpoint.ask(history('{"city": "Par'), tools=[WEATHER], max_tokens=1)
    return "accepted"
