"""Probes of constrained output. A grammar holds any model to it, so only the token limit excuses a miss."""

import re
from typing import Any

from proxy.capture.answers import Answer, json_object
from proxy.tools.doctor.probe import Endpoint, Fault, Group, by_rewrite, out_of_tokens

CONSTRAINTS = Group()

_QUESTION = "What is the capital of France? Answer as JSON, with the key city."
_SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Lutetia"]}},  # no model would say it unforced
    "required": ["city"],
    "additionalProperties": False,
}
_PATTERN = "tide [0-9]{3}"
_PORTABLE: dict[str, Any] = {"response_format": {"type": "regex", "pattern": _PATTERN}}
_SPELLINGS: dict[str, dict[str, Any]] = {
    "response_format.pattern": _PORTABLE,
    "regex": {"regex": _PATTERN},
    "structured_outputs.regex": {"structured_outputs": {"regex": _PATTERN}},
    "response_format.regex": {"response_format": {"type": "regex", "regex": _PATTERN}},
}
_UNWRAP = (
    "Serve through tokenmend (fixers json_answer and reasoning), with --profile set to the model's family."
)
_NO_GRAMMAR = "Give the engine a grammar backend, such as TensorRT-LLM's guided_decoding_backend."


@CONSTRAINTS.probe(_UNWRAP)
async def json_mode(endpoint: Endpoint) -> str:
    """json_object gives one JSON object, and nothing else."""
    answer = (await endpoint.ask(_QUESTION, response_format={"type": "json_object"})).answer
    _object(answer)
    return answer.content


@CONSTRAINTS.probe(_UNWRAP)
async def json_schema(endpoint: Endpoint) -> str:
    """json_schema gives an object that fits the schema."""
    return await _fitting(endpoint, stream=False)


@CONSTRAINTS.probe(_UNWRAP)
async def json_schema_streamed(endpoint: Endpoint) -> str:
    """The same holds in a stream."""
    return await _fitting(endpoint, stream=True)


@CONSTRAINTS.probe(_NO_GRAMMAR)
async def regex(endpoint: Endpoint) -> str:
    """Some engine's spelling of a regex constraint is obeyed."""
    answers = []
    for spelling, fields in _SPELLINGS.items():
        reply = await endpoint.send(_QUESTION, **fields)
        if not reply.problem:
            answers.append(reply.answer)
            if re.search(_PATTERN, reply.answer.reasoning + reply.answer.content):
                return f"as {spelling}: {_matching(reply.answer)}"
    for answer in answers:
        _still_reasoning(answer)
    raise Fault(f"{len(answers)} of {len(_SPELLINGS)} spellings are accepted, and none is obeyed")


@CONSTRAINTS.probe(by_rewrite("regex"))
async def regex_format(endpoint: Endpoint) -> str:
    """response_format: {type: regex, pattern} is obeyed."""
    return _matching((await endpoint.ask(_QUESTION, **_PORTABLE)).answer)


async def _fitting(endpoint: Endpoint, stream: bool) -> str:
    wanted = {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": _SCHEMA}}
    answer = (await endpoint.ask(_QUESTION, response_format=wanted, stream=stream)).answer
    if _object(answer) != {"city": "Lutetia"}:
        raise Fault(f"the schema allows only Lutetia: {answer.content}", _NO_GRAMMAR)
    return answer.content


def _object(answer: Answer) -> dict[str, Any]:
    if (value := json_object(answer.content)) is not None:
        return value
    _still_reasoning(answer)
    if answer.content.lstrip().startswith("{"):
        out_of_tokens(answer)
    raise _miss(answer, None if "{" in answer.reasoning + answer.content else _NO_GRAMMAR)


def _matching(answer: Answer) -> str:
    if re.fullmatch(_PATTERN, answer.content.strip()):
        return f"“{answer.content}”"
    _still_reasoning(answer)
    raise _miss(answer, _UNWRAP if re.search(_PATTERN, answer.reasoning + answer.content) else None)


def _still_reasoning(answer: Answer) -> None:
    if not answer.content.strip():
        out_of_tokens(answer)


def _miss(answer: Answer, fix: str | None) -> Fault:
    if answer.reasoning and not answer.content.strip():
        return Fault(f"the answer is filed as reasoning: “{answer.reasoning}”", fix)
    return Fault(f"the content is “{answer.content}”", fix)
