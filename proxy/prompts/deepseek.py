"""DeepSeek V3.2's prompt, which its checkpoint builds in Python."""

from collections.abc import Iterator

from proxy.prompts.base import Prompt, Tokenizer, text_prompt
from proxy.prompts.conversation import (
    Conversation,
    arguments_object,
    spaced_json,
    texts_of,
    unknown_role,
)
from proxy.wire.jsonio import JsonObject

_BEGIN, _END = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
_USER, _ASSISTANT = "<｜User｜>", "<｜Assistant｜>"

_TOOLS = """

## Tools

You have access to a set of tools you can use to answer the user's question.
You can invoke functions by writing a "<｜DSML｜function_calls>" block like the following as part of your \
reply to the user:
<｜DSML｜function_calls>
<｜DSML｜invoke name="$FUNCTION_NAME">
<｜DSML｜parameter name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE</｜DSML｜parameter>
...
</｜DSML｜invoke>
<｜DSML｜invoke name="$FUNCTION_NAME2">
...
</｜DSML｜invoke>
</｜DSML｜function_calls>

String and scalar parameters should be specified as is without any escaping or quotes, while lists and \
objects should use JSON format. The "string" attribute should be set to "true" for string type parameters \
and "false" for other types (numbers, booleans, arrays, objects).

If the thinking_mode is enabled, then after function results you should strongly consider outputting a \
thinking block. Here is an example:

<｜DSML｜function_calls>
...
</｜DSML｜function_calls>

<function_results>
...
</function_results>

<think>...thinking about results</think>

Here are the functions available in JSONSchema format:
<functions>
{}
</functions>
"""
_RESPONSE_FORMAT = "\n\n## Response Format:\n\nYou MUST strictly adhere to the following schema to reply:\n"


def deepseek_prompt(tokenizer: Tokenizer, conversation: Conversation) -> Prompt:
    return text_prompt(tokenizer, "".join(_pieces(conversation)))


def _pieces(conversation: Conversation) -> Iterator[str]:
    messages = _with_tools(list(conversation.messages), conversation.callable_tools)
    roles = _roles(messages)
    last_question = max((at for at, role in enumerate(roles) if role in ("user", "developer")), default=-1)
    roles.append("assistant" if conversation.opens_reply else "")
    yield _BEGIN
    for at, message in enumerate(messages):
        role, before, after = roles[at], roles[at - 1] if at else "", roles[at + 1]
        text = " ".join(texts_of(message))
        thinks = conversation.reasons and at >= last_question  # earlier reasoning is dropped
        opening = "<think>" if thinks else "</think>"
        if role == "system":
            yield text + _declarations(message)
        elif role in ("user", "developer"):
            lead = "" if role == "user" else f"{_declarations(message)}\n\n# The user's message is: "
            yield _USER + lead + text + (_ASSISTANT + opening if after else "")
        elif role == "tool":
            yield ("" if before == "tool" else "\n\n<function_results>") + f"\n<result>{text}</result>"
            if after != "tool":
                yield "\n</function_results>" + (f"\n\n{opening}" if after else "")
        elif role == "assistant":
            yield (message.get("reasoning_content", "") + "</think>" if thinks else "") + text
            if after or not conversation.continues:
                yield _calls(message.get("tool_calls", [])) + _END
        else:
            raise unknown_role()
        if role in ("system", "assistant") and at == len(messages) - 1 and after:
            yield _ASSISTANT + opening


def _with_tools(messages: list[JsonObject], tools: list[JsonObject]) -> list[JsonObject]:
    """The first message is always the system's, and declares the request's tools."""
    if not messages or messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": ""})
    messages[0] = messages[0] | {"tools": [*tools, *messages[0].get("tools", ())]}
    return messages


def _roles(messages: list[JsonObject]) -> list[str]:
    """System text has no marker, so after a question or a result it would read as the model's own."""
    roles: list[str] = []
    for message in messages:
        interrupts = message["role"] == "system" and roles and roles[-1] in ("user", "developer", "tool")
        roles.append("developer" if interrupts else message["role"])
    return roles


def _declarations(message: JsonObject) -> str:
    functions = [spaced_json(tool["function"]) for tool in message.get("tools", ()) if tool.get("function")]
    text = _TOOLS.format("\n".join(functions)) if functions else ""
    if response_format := message.get("response_format"):
        text += _RESPONSE_FORMAT + spaced_json(response_format)
    return text


def _calls(calls: list[JsonObject]) -> str:
    if not calls:
        return ""
    invokes = "\n".join(map(_invoke, calls))
    return f"\n\n<｜DSML｜function_calls>\n{invokes}\n</｜DSML｜function_calls>"


def _invoke(call: JsonObject) -> str:
    parameters = "\n".join(_parameter(key, value) for key, value in arguments_object(call).items())
    return f'<｜DSML｜invoke name="{call["function"]["name"]}">\n{parameters}\n</｜DSML｜invoke>'


def _parameter(key: str, value: object) -> str:
    is_string, text = ("true", value) if isinstance(value, str) else ("false", spaced_json(value))
    return f'<｜DSML｜parameter name="{key}" string="{is_string}">{text}</｜DSML｜parameter>'
