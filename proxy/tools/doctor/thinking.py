"""Probes of reasoning and its switches."""

from proxy.capture.answers import Answer
from proxy.tools.doctor import signs
from proxy.tools.doctor.probe import Endpoint, Fault, Skip, Weak, by_fixer, by_rewrite, probe

_QUESTION = "What is 17 + 25? Answer with the number."


@probe(by_fixer("reasoning"))
async def thinking_on(endpoint: Endpoint) -> str:
    """Reasoning comes in its own field, and the answer in the content."""
    return _split(await _switched(endpoint, on=True))


@probe(by_fixer("reasoning"))
async def thinking_streamed(endpoint: Endpoint) -> str:
    """The same holds in a stream."""
    return _split(await _switched(endpoint, on=True, stream=True))


@probe(by_fixer("reasoning"))
async def thinking_off(endpoint: Endpoint) -> str:
    """With the template's switch off, the answer is in the content."""
    answer = await _switched(endpoint, on=False)
    _no_tags(answer)
    if not answer.reasoning.strip():
        return f"no reasoning, and the answer is “{answer.content}”"
    if answer.finish == "stop" and not answer.content.strip():
        raise Fault(f"the answer is filed as reasoning: “{answer.reasoning}”")
    raise Skip("the model reasons whatever the switch says")


@probe(by_rewrite("thinking"))
async def thinking_object(endpoint: Endpoint) -> str:
    """thinking: {type: disabled} works as the template's switch does."""
    if not _reasons(await _switched(endpoint, on=True)) or _reasons(await _switched(endpoint, on=False)):
        raise Skip("the model has no switch for reasoning")
    if _reasons((await endpoint.ask(_QUESTION, thinking={"type": "disabled"})).answer):
        raise Fault("the model still reasons")
    return "no reasoning"


async def _switched(endpoint: Endpoint, on: bool, stream: bool = False) -> Answer:
    switches = {"thinking": on, "enable_thinking": on}
    reply = await endpoint.send(_QUESTION, chat_template_kwargs=switches, stream=stream)
    if reply.refused:
        raise Skip(f"the switch is refused with {reply.problem}")
    return reply.checked().answer


def _reasons(answer: Answer) -> bool:
    return bool(answer.reasoning.strip() or signs.REASONING_TAG.search(answer.content))


def _no_tags(answer: Answer) -> None:
    if tag := signs.REASONING_TAG.search(answer.content):
        raise Fault(f"{tag[0]} is in the content: “{answer.content}”")


def _split(answer: Answer) -> str:
    _no_tags(answer)
    if not answer.reasoning.strip():
        signs.out_of_tokens(answer)
        raise Skip("the model does not reason")
    if not answer.content.strip():
        signs.out_of_tokens(answer)
        raise Weak("the model ended its turn inside its reasoning")
    return f"{len(answer.reasoning)} characters of reasoning, then “{answer.content}”"


THINKING = (thinking_on, thinking_streamed, thinking_off, thinking_object)
