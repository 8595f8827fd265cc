"""Gets a model to call a tool, and says whose doing it is when no call comes."""

from typing import Any

from proxy.capture.answers import AnsweredCall, json_object
from proxy.debug.doctor import signs
from proxy.debug.doctor.endpoint import Endpoint, Response
from proxy.debug.doctor.probe import Fault, Finding, Skip, Weak, by_fixer
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject


def _tool(name: str, description: str, **properties: JsonObject) -> JsonObject:
    schema = {"type": "object", "properties": properties, "required": [*properties]}
    function = {
        "name": name,
        "description": description,
        "parameters": schema | {"additionalProperties": False},
    }
    return {"type": "function", "function": function}


CITIES = ["Paris", "Rome"]
WEATHER = _tool("get_weather", "The weather in one city.", city={"type": "string", "enum": CITIES})
CLOCK = _tool("get_time", "The time now.")
BOOKING_TYPES = {"room": ("string", str), "nights": ("integer", int), "breakfast": ("boolean", bool)}
BOOKING = _tool(
    "book_room", "Books a room.", **{key: {"type": kind} for key, (kind, _) in BOOKING_TYPES.items()}
)

ONE_CITY = "What is the weather in Paris? Use the tool."
TWO_CITIES = "What is the weather in Paris and in Rome? AnsweredCall the tool for both at once."
NAMED = {"type": "function", "function": {"name": "get_weather"}}


async def chosen_calls(
    endpoint: Endpoint, prompt: str | list[JsonObject], tool: JsonObject = WEATHER, **fields: Any
) -> list[AnsweredCall]:
    """The calls that the model chose to make. If there are none, this finds out whose doing that is."""
    reply = await endpoint.ask(prompt, tools=[tool], **{"stream": False, **fields})
    answer = reply.answer
    if answer.calls:
        signs.out_of_tokens(answer)
        return answer.calls
    name = tool["function"]["name"]
    # A model may draft a call while it thinks, and then answer without it.
    text = answer.content if answer.content.strip() else answer.reasoning
    if answer.finish != "length" and signs.call_in_text(text, name):
        raise Fault(f"the call came as text: “{text}”", by_fixer("calls"))
    if answer.finish == "tool_calls":
        raise Fault("finish_reason is tool_calls, but there is no call", by_fixer("calls"))
    without = (await endpoint.ask(ONE_CITY, max_tokens=1)).tokens("prompt_tokens")
    if without and without == (await endpoint.ask(ONE_CITY, tools=[WEATHER], max_tokens=1)).tokens(
        "prompt_tokens"
    ):
        raise Weak("the model's chat template leaves tools out of the prompt")
    signs.out_of_tokens(answer)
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
    signs.out_of_tokens(answer)
    if "{" in (text := answer.content or answer.reasoning):
        raise Fault(f"the call came as text: “{text}”", by_fixer("calls"))
    raise Fault(f"no call, but “{text}”")


def arguments_of(call: AnsweredCall) -> JsonObject:
    arguments = json_object(call.arguments.encode(errors="replace"))
    if arguments is not None:
        return arguments
    if not call.arguments.strip() or signs.MARKER.search(call.arguments) or "}{" in call.arguments:
        raise Fault(f"the arguments are “{call.arguments}”")
    raise Weak(f"the model wrote broken JSON: {call.arguments}", "Serve with --guided-calls always.")


def canonical(arguments: str) -> str:
    value = json_object(arguments.encode(errors="replace"))
    return arguments if value is None else jsonio.dumps_text(value)


def history(arguments: str, call_id: str = "call_1") -> list[JsonObject]:
    call = {"id": call_id, "type": "function", "function": {"name": "get_weather", "arguments": arguments}}
    return [
        {"role": "user", "content": ONE_CITY},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": "17 degrees and sunny"},
    ]
