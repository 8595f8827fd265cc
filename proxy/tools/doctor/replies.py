"""Probes of plain replies, of streams, and of reasoning and its switches."""

import re

from proxy.capture.answers import Answer, json_object, parts, payloads
from proxy.tools.doctor.probe import (
    END_TOKEN,
    IN_THE_ENGINE,
    REASONING_TAG,
    Endpoint,
    Fault,
    Group,
    Response,
    Skip,
    Weak,
    at_an_edge,
    by_fixer,
    by_rewrite,
    out_of_tokens,
    same_both_ways,
)

REPLIES, STREAMS, THINKING = Group(), Group(), Group()

QUESTION = "What is the capital of France? Answer in one short sentence."
_REQUEST_ID = "tokenmend-doctor"

_THINKING_QUESTION = "What is 17 + 25? Answer with the number."


@REPLIES.probe("Give --model one of the listed names.")
async def model_list(endpoint: Endpoint) -> str:
    """/v1/models lists the model."""
    if endpoint.model not in endpoint.listed:
        raise Fault(f"it lists {', '.join(endpoint.listed) or 'nothing'}")
    return f"it lists {endpoint.model}"


@REPLIES.probe("Match --profile, and the engine's reasoning parser, to the model.")
async def plain_answer(endpoint: Endpoint) -> str:
    """The answer to a plain question is in the content."""
    answer = (await endpoint.ask(QUESTION)).answer
    if answer.content.strip():
        return f"“{answer.content}”"
    out_of_tokens(answer)
    if answer.reasoning.strip():
        raise Fault(f"the content is empty, and the reasoning is “{answer.reasoning}”")
    raise Weak("the model wrote nothing")


@REPLIES.probe("Serve through tokenmend (rewrite eos_ids), with --model-dir set to the model's folder.")
async def stops_at_eos(endpoint: Endpoint) -> str:
    """Generation ends at the model's end token."""
    answer = (await _with_special_tokens(endpoint)).answer
    if (end := END_TOKEN.search(answer.content)) and answer.content[end.end() :].strip():
        raise Fault(f"it went on after {end[0]}: “{answer.content}”")
    out_of_tokens(answer)
    if answer.finish != "stop":
        raise Fault(f"finish_reason is {answer.finish or 'missing'}", IN_THE_ENGINE)
    return "finish_reason is stop"


@REPLIES.probe(by_fixer("leaks"))
async def leaked_tokens(endpoint: Endpoint) -> str:
    """No framing token starts or ends the text, even with special tokens kept."""
    replies = (await endpoint.ask(QUESTION), await _streamed(endpoint), await _with_special_tokens(endpoint))
    for text in (text for reply in replies for text in (reply.answer.content, reply.answer.reasoning)):
        if token := at_an_edge(text):
            raise Fault(f"{token} is in “{text}”")
    return "none in three replies"


@REPLIES.probe(IN_THE_ENGINE)
async def token_limit(endpoint: Endpoint) -> str:
    """A reply that max_tokens cuts ends as length."""
    reply = await endpoint.ask("Write a long story about the sea.", max_tokens=4)
    written, finish = reply.usage.tokens("completion_tokens"), reply.answer.finish
    if finish == "stop" and written is not None and written <= 4 and len(reply.answer.content.split()) < 3:
        raise Weak("the model stopped before the limit")
    if finish != "length" or (written or 0) > 4:
        raise Fault(f"with a limit of 4: {written} tokens, finish_reason {finish or 'missing'}")
    return "finish_reason is length"


@REPLIES.probe(IN_THE_ENGINE)
async def stop_string(endpoint: Endpoint) -> str:
    """The reply ends before a stop string."""
    words = re.findall(r"[A-Za-z]{4,}", (await endpoint.ask(QUESTION)).answer.content)
    if not words:
        raise Weak("the model wrote no word to stop at")
    answer = (await endpoint.ask(QUESTION, stop=[words[-1]], stream=True)).answer
    if words[-1] in answer.content:
        raise Fault(f"the stop string {words[-1]} is in “{answer.content}”")
    return f"it stopped before “{words[-1]}”"


@REPLIES.probe(IN_THE_ENGINE)
async def usage(endpoint: Endpoint) -> str:
    """A reply counts its tokens, and so does a stream that is asked to."""
    for kind, reply in (("reply", await endpoint.ask(QUESTION)), ("stream", await _streamed(endpoint))):
        if not (reply.usage.tokens("prompt_tokens") and reply.usage.tokens("completion_tokens")):
            raise Fault(f"the {kind} has no token counts")
    return "both have token counts"


@REPLIES.probe(IN_THE_ENGINE)
async def several_choices(endpoint: Endpoint) -> str:
    """n: 2 gives two finished choices."""
    reply = await endpoint.send(QUESTION, n=2, max_tokens=4, temperature=0.5, stream=True)
    if reply.refused:
        raise Skip(f"n is refused with {reply.problem}")
    if (finished := [index for index, each in reply.checked().answers.items() if each.finish]) != [0, 1]:
        raise Fault(f"the finished choices are {finished}")
    return "choices 0 and 1 finished"


@REPLIES.probe(by_rewrite("system_messages"))
async def system_messages(endpoint: Endpoint) -> str:
    """A system message and a developer message are both accepted."""
    roles = {"system": "Be brief.", "developer": "Answer in English.", "user": QUESTION}
    await endpoint.ask([{"role": role, "content": text} for role, text in roles.items()], max_tokens=1)
    return "accepted"


@REPLIES.probe(by_rewrite("request_id"))
async def request_id(endpoint: Endpoint) -> str:
    """The body's request_id comes back in the reply's id."""
    got = (await endpoint.ask(QUESTION, request_id=_REQUEST_ID, max_tokens=1)).documents[0].get("id")
    if _REQUEST_ID not in str(got):
        raise Fault(f"sent {_REQUEST_ID}, got {got}")
    return f"the id is {got}"


@REPLIES.probe("Serve through tokenmend, which checks requests and gives errors OpenAI's shape.")
async def error_shape(endpoint: Endpoint) -> str:
    """A bad request gets a 4xx with error.message."""
    reply = await endpoint.send(QUESTION, messages="not a list")
    error = (json_object(reply.body) or {}).get("error")
    if not 400 <= reply.status < 500:
        raise Fault(f"messages that are no list get HTTP {reply.status}")
    if not (isinstance(error, dict) and error.get("message")):
        raise Fault(f"HTTP {reply.status} has no error.message")
    return f"HTTP {reply.status} with error.message"


@STREAMS.probe("Serve through tokenmend, which ends each stream properly and gives it one id.")
async def stream_shape(endpoint: Endpoint) -> str:
    """A stream is JSON events with one id, a role, one finish_reason and [DONE]."""
    reply = await _streamed(endpoint)
    if reply.content_type != "text/event-stream":
        raise Fault(f"its content type is {reply.content_type}")
    *events, last = payloads(reply.body)
    finishes = sum(bool(part.choice.get("finish_reason")) for part in parts(reply.body))
    faults = {
        "it does not end with [DONE]": last != b"[DONE]",
        "an event is not a JSON object": None in map(json_object, events),
        "its id changes": len({str(doc.get("id")) for doc in reply.documents}) > 1,
        "its first delta has no role": parts(reply.body)[0].message.get("role") != "assistant",
        f"it has {finishes} finish reasons": finishes != 1,
    }
    if found := [fault for fault, present in faults.items() if present]:
        raise Fault("; ".join(found))
    return f"{len(events)} events, then [DONE]"


@STREAMS.probe(
    "Launch the engine without its parsers, and serve through tokenmend with --engine-parsers off."
)
async def streamed_text(endpoint: Endpoint) -> str:
    """Streamed text equals text that is not streamed."""

    async def ask(stream: bool, take: int) -> Answer:
        return (await (_streamed(endpoint, take) if stream else endpoint.ask(QUESTION, take))).answer

    await same_both_ways(ask)
    return "they are equal"


@STREAMS.probe(IN_THE_ENGINE)
async def streamed_unicode(endpoint: Endpoint) -> str:
    """Characters that span tokens arrive whole."""
    prompt = "Repeat exactly this and nothing else: 潮汐 🌊"
    answer = (await endpoint.ask(prompt, stream=True)).answer
    text = answer.reasoning + answer.content
    if "\ufffd" in text:
        whole = (await endpoint.ask(prompt)).answer
        if "\ufffd" in whole.reasoning + whole.content:
            raise Weak("the model writes bytes that are no characters")
        raise Fault(f"only the stream has broken characters: “{text}”")
    if text.isascii():
        raise Weak("the model wrote only ASCII")
    return f"“{answer.content or text}”"


async def _streamed(endpoint: Endpoint, take: int = 1) -> Response:
    return await endpoint.ask(QUESTION, take, stream=True, stream_options={"include_usage": True})


async def _with_special_tokens(endpoint: Endpoint) -> Response:
    reply = await endpoint.send(QUESTION, skip_special_tokens=False)
    return await endpoint.ask(QUESTION) if reply.refused else reply.checked()


@THINKING.probe(by_fixer("reasoning"))
async def thinking_on(endpoint: Endpoint) -> str:
    """Reasoning comes in its own field, and the answer in the content."""
    return _split(await _switched(endpoint, on=True))


@THINKING.probe(by_fixer("reasoning"))
async def thinking_streamed(endpoint: Endpoint) -> str:
    """The same holds in a stream."""
    return _split(await _switched(endpoint, on=True, stream=True))


@THINKING.probe(by_fixer("reasoning"))
async def thinking_off(endpoint: Endpoint) -> str:
    """With the template's switch off, the answer is in the content."""
    answer = await _switched(endpoint, on=False)
    _no_tags(answer)
    if not answer.reasoning.strip():
        return f"no reasoning, and the answer is “{answer.content}”"
    if answer.finish == "stop" and not answer.content.strip():
        raise Fault(f"the answer is filed as reasoning: “{answer.reasoning}”")
    raise Skip("the model reasons whatever the switch says")


@THINKING.probe(by_rewrite("thinking"))
async def thinking_object(endpoint: Endpoint) -> str:
    """thinking: {type: disabled} works as the template's switch does."""
    if not _reasons(await _switched(endpoint, on=True)) or _reasons(await _switched(endpoint, on=False)):
        raise Skip("the model has no switch for reasoning")
    if _reasons((await endpoint.ask(_THINKING_QUESTION, thinking={"type": "disabled"})).answer):
        raise Fault("the model still reasons")
    return "no reasoning"


async def _switched(endpoint: Endpoint, on: bool, stream: bool = False) -> Answer:
    switches = {"thinking": on, "enable_thinking": on}
    reply = await endpoint.send(_THINKING_QUESTION, chat_template_kwargs=switches, stream=stream)
    if reply.refused:
        raise Skip(f"the switch is refused with {reply.problem}")
    return reply.checked().answer


def _reasons(answer: Answer) -> bool:
    return bool(answer.reasoning.strip() or REASONING_TAG.search(answer.content))


def _no_tags(answer: Answer) -> None:
    if tag := REASONING_TAG.search(answer.content):
        raise Fault(f"{tag[0]} is in the content: “{answer.content}”")


def _split(answer: Answer) -> str:
    _no_tags(answer)
    if not answer.reasoning.strip():
        out_of_tokens(answer)
        raise Skip("the model does not reason")
    if not answer.content.strip():
        out_of_tokens(answer)
        raise Weak("the model ended its turn inside its reasoning")
    return f"{len(answer.reasoning)} characters of reasoning, then “{answer.content}”"
