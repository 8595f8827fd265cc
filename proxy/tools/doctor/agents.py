"""Probes of what an agent needs over several turns: its own API, and a prompt that holds its conversation."""

import os

from proxy.capture.answers import Answer, json_object, parts
from proxy.tools.doctor.calls import ONE_CITY, WEATHER, calls_to_judge, history
from proxy.tools.doctor.probe import Endpoint, Fault, Group, Response, Skip, Weak, call_in_text, out_of_tokens
from proxy.wire import frames, jsonio
from proxy.wire.jsonio import JsonObject

AGENTS = Group()

_SERVE = "Serve through tokenmend, with --profile set to the model's family if it is not detected."
_QUESTION = {"role": "user", "content": ONE_CITY}
_RESULT = "17 degrees and sunny"
_FIELDS = ("reasoning_content", "reasoning")
_THOUGHT = " ".join(f"Step {number}: the tool knows the weather, and I do not." for number in range(12))
_SLACK_TOKENS = 64  # the end of a prompt opens the reply, and need not come again; caches also work in blocks


@AGENTS.probe(_SERVE)
async def messages_loop(endpoint: Endpoint) -> str:
    """A tool loop on /v1/messages reaches its answer, as Anthropic's tool runner drives it."""
    function = WEATHER["function"]
    tools = [{"name": function["name"], "description": function["description"]}]
    tools[0]["input_schema"] = function["parameters"]
    first = await endpoint.post("messages", tools=tools, messages=[_QUESTION], thread={"type": "create"})
    is_threaded = not _refuses_threads(first)
    if not is_threaded:
        first = await endpoint.post("messages", tools=tools, messages=[_QUESTION])
    answer, message = await _first_step(endpoint, first), first.documents[0]
    if message.get("stop_reason") != "tool_use":
        raise Fault(f"the call ends as {message.get('stop_reason')}, so no runner runs it")
    blocks = [{"type": "tool_result", "tool_use_id": call.id, "content": _RESULT} for call in answer.calls]
    results = {"role": "user", "content": blocks}
    if is_threaded:
        thread = {"type": "continue", "previous_message_id": message.get("id")}
        second = await endpoint.post("messages", tools=tools, messages=[results], thread=thread, stream=True)
        if second.status == 200 and "17" in second.checked().answer.content:
            return _last_step(second)
        if second.status != 200 and not _refuses_threads(second):
            raise Fault(f"the runner's second step, `thread: continue`, gets {second.problem}")
    whole = [_QUESTION, {"role": "assistant", "content": message.get("content")}, results]
    evidence = _last_step(await endpoint.post("messages", tools=tools, messages=whole, stream=True))
    if is_threaded and second.status == 200:
        raise Fault("`thread: continue` is accepted, and the model does not see the thread")
    return evidence


@AGENTS.probe(_SERVE)
async def responses_loop(endpoint: Endpoint) -> str:
    """A tool loop on /v1/responses reaches its answer, with whole items and with references to them."""
    tools = [{"type": "function", **WEATHER["function"], "strict": False}]
    first = await endpoint.post("responses", tools=tools, input=[_QUESTION])
    answer, items = await _first_step(endpoint, first), first.documents[0]["output"]
    results = [
        {"type": "function_call_output", "call_id": call.id, "output": _RESULT} for call in answer.calls
    ]
    # Codex sends the items back, and the Vercel AI SDK refers to them.
    references = [{"type": "item_reference", "id": item.get("id")} for item in items]
    whole, referring = [
        await endpoint.post("responses", tools=tools, input=[_QUESTION, *past, *results], stream=True)
        for past in (items, references)
    ]
    if referring.problem and not whole.problem:
        raise Fault(f"a second step with `item_reference` gets {referring.problem}")
    return _last_step(whole)


def _refuses_threads(reply: Response) -> bool:
    """In the one way after which the SDK goes on without a thread."""
    match json_object(reply.body):
        case {"error": {"details": {"error_code": "thread_unsupported_request"}}}:
            return True
    return False


async def _first_step(endpoint: Endpoint, reply: Response) -> Answer:
    if reply.status in (404, 405):
        raise Skip(f"there is no /v1/{reply.api}, so agents that need it cannot work", _SERVE)
    answer = reply.checked().answer
    out_of_tokens(answer)
    if call_in_text(answer.content, "get_weather") and not answer.calls:
        raise Fault(f"the call came as text: “{answer.content}”")
    if not answer.calls:
        raise Weak(f"the model made no call: “{answer.content}”")
    on_chat = await endpoint.send(ONE_CITY, tools=[WEATHER], stream=False)
    if not on_chat.problem and on_chat.answer.reasoning.strip() and not answer.reasoning.strip():
        raise Fault("the model reasons, and the reply leaves that out, so no client can send it back")
    return answer


def _last_step(reply: Response) -> str:
    answer = reply.checked().answer
    if not answer.finish:
        raise Fault("the second step's stream has no ending")
    if "17" not in answer.content:
        out_of_tokens(answer)
        raise Weak(f"the model did not use the result: “{answer.content}”")
    return f"a call, then “{answer.content}”"


@AGENTS.probe("Serve through tokenmend, which puts results in the order of their calls.")
async def reversed_results(endpoint: Endpoint) -> str:
    """Results that come back in another order than their calls are still paired with them."""
    _, paris, cold = history('{"city": "Paris"}', "callParis")
    _, rome, warm = history('{"city": "Rome"}', "call0Rome")
    cold["content"], warm["content"] = "11 degrees", "28 degrees"
    question = {"role": "user", "content": "Get the weather in Paris and in Rome."}
    calls = {**paris, "tool_calls": paris["tool_calls"] + rome["tool_calls"]}
    last = {"role": "user", "content": "How many degrees is it in Paris? Answer with that number only."}

    async def degrees(*results: JsonObject) -> tuple[str | None, str]:
        text = (await endpoint.ask([question, calls, *results, last], tools=[WEATHER])).answer.content
        return min((each for each in ("11", "28") if each in text), key=text.index, default=None), text

    found, text = await degrees(cold, warm)
    if found != "11":
        raise Weak(f"even with the results in order, the model says “{text}”")
    found, text = await degrees(warm, cold)
    if found == "28":
        raise Fault(f"Paris has 11 degrees and Rome 28, and for Paris the model now says “{text}”")
    if found is None:
        raise Weak(f"the model did not use the results: “{text}”")
    return f"in either order, “{text}”"


@AGENTS.probe("Serve through tokenmend (rewrite history_reasoning), with --engine set if it is not detected.")
async def returned_reasoning(endpoint: Endpoint) -> str:
    """In a tool loop, reasoning that is sent back as it came reaches the prompt."""
    field, _ = await _reasoned_call(endpoint)
    gains = {name: await _gain(endpoint, name) for name in _FIELDS}
    if gains[field] > 0:
        return f"it adds {gains[field]} tokens to the prompt"
    if other := next((name for name in _FIELDS if gains[name] > 0), None):
        raise Fault(f"reasoning comes in `{field}`, and only `{other}` reaches the prompt")
    raise Weak("the model's chat template leaves past reasoning out of the prompt")


@AGENTS.probe("Serve through tokenmend, with its store on.")
async def dropped_reasoning(endpoint: Endpoint) -> str:
    """Reasoning that a client leaves out of a tool loop, as LangChain does, still reaches the prompt."""
    field, message = await _reasoned_call(endpoint)
    if await _gain(endpoint, field) <= 0:
        raise Skip("no reasoning reaches the prompt; see returned_reasoning")
    calls = frames.call_entries(message)
    results = [{"role": "tool", "tool_call_id": call.get("id"), "content": _RESULT} for call in calls]
    bare = {"role": "assistant", "content": message.get("content"), "tool_calls": calls}
    kept, dropped = [
        await _prompt_tokens(endpoint, [_QUESTION, past, *results])
        for past in ({**bare, field: message[field]}, bare)
    ]
    if dropped < kept:
        raise Fault(f"the prompt has {kept} tokens with it, and {dropped} when the client drops it")
    return f"the prompt has {dropped} tokens all the same"


async def _reasoned_call(endpoint: Endpoint) -> tuple[str, JsonObject]:
    """A message with reasoning and a call, and the field in which that reasoning came."""
    await calls_to_judge(endpoint, ONE_CITY)
    reply = await endpoint.ask(ONE_CITY, tools=[WEATHER], stream=False)
    message = parts(reply.body)[0].message
    for field in _FIELDS:
        if str(message.get(field) or "").strip():
            return field, message
    raise Skip("the model does not reason before a call")


async def _gain(endpoint: Endpoint, field: str) -> int:
    """The tokens by which a long thought in this field makes the prompt longer than a short one."""
    question, call, result = history('{"city": "Paris"}')
    short, long = [
        await _prompt_tokens(endpoint, [question, {**call, field: thought}, result])
        for thought in ("Hm.", _THOUGHT)
    ]
    return long - short


async def _prompt_tokens(endpoint: Endpoint, messages: list[JsonObject]) -> int:
    if count := (await endpoint.ask(messages, tools=[WEATHER], max_tokens=1)).usage.tokens("prompt_tokens"):
        return count
    raise Skip("replies have no token counts; see usage")


@AGENTS.probe("Serve through tokenmend, and see in its inspector where the prompt changes.")
async def prefix_cache(endpoint: Endpoint) -> str:
    """Each turn of a loop, also one with a reminder, finds the turn before it in the engine's cache."""
    # The random start keeps an earlier run's cache from hiding a miss.
    rules = " ".join(f"Rule {number}: be brief." for number in range(24))
    messages = [{"role": "system", "content": f"Session {os.urandom(4).hex()}. {rules}"}, _QUESTION]
    reminder = {"role": "system", "content": "Reminder: the user is waiting."}

    def step(city: str) -> list[JsonObject]:
        _, call, result = history(jsonio.dumps_text({"city": city}), f"call{city:0>5}")
        return [{**call, **dict.fromkeys(_FIELDS, _THOUGHT)}, result]

    async def cached(take: int) -> int:
        return (await endpoint.ask(messages, take, tools=[WEATHER], max_tokens=1)).usage.cached_tokens() or 0

    found = []
    await cached(1)
    for name, added in (("a result", step("Paris")), ("a reminder", [*step("Rome"), reminder])):
        # The same request again shows how much of it this engine can find at all.
        if not (possible := await cached(2)):
            fix = "Launch SGLang with --enable-cache-report, or vLLM with --enable-prompt-tokens-details."
            raise Skip("the engine reports no cached tokens, even for the same request twice", fix)
        messages += added
        if (count := await cached(1)) < possible - _SLACK_TOKENS:
            raise Fault(f"after {name}, {count} tokens were cached, of the {possible} that could be")
        found.append(f"{count} of {possible} after {name}")
    return f"cached: {', '.join(found)}"
