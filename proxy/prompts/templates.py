"""Hugging Face chat templates.

Templates disagree on whether content is a string or parts, and whether arguments are text or an object. Most
print nonsense for the wrong one rather than fail, so each is tried on a small conversation when it loads.
"""

from collections.abc import Mapping
from typing import Any

from proxy.errors import ApiError, bad_field
from proxy.jsonio import JsonObject
from proxy.prompts.conversation import Conversation, arguments_object, arguments_text, texts_of
from proxy.prompts.jinja import Refusal, compile_template

_ROLES = ("system", "user", "assistant", "tool")
_KIMI_ARGUMENTS = "<|tool_call_argument_begin|>"
_CUT_HERE = "\ufdd1cut\ufdd1"

_SAMPLE = "sample text"
_SAMPLE_ARGUMENTS = '{"key":  "value"}'
_SAMPLE_TOOL = {
    "type": "function",
    "function": {
        "name": "tool",
        "description": "A tool.",
        "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}},
    },
}


class ChatTemplate:
    def __init__(self, source: str, origin: str, tokens: Mapping[str, str]) -> None:
        self._template = compile_template(source, origin)
        self._tokens = tokens
        self._knows_developer = "developer" in source
        self._roles_with_parts = {role for role in _ROLES if self._prints(role, _as_parts(_SAMPLE))}
        self._roles_without_strings = {
            role for role in self._roles_with_parts if not self._prints(role, _SAMPLE)
        }
        self._takes_argument_text = self._prefers_argument_text(source)

    def render(self, conversation: Conversation, variables: JsonObject) -> str:
        messages = [self._fit(message) for message in conversation.messages]
        if conversation.continues:
            content = messages[-1]["content"]
            messages[-1]["content"] = content + (_CUT_HERE if type(content) is str else _as_parts(_CUT_HERE))
        try:
            text = self._run(
                messages,
                conversation.callable_tools,
                conversation.opens_reply,
                conversation.options | variables,
            )
        except Refusal as refusal:
            # Like an engine's, a template's message may quote the request.
            raise ApiError(
                400, str(refusal), param="messages", code="invalid_value", from_engine=True
            ) from None
        except Exception as error:  # a template is a program, and can fail in any way
            message = f"The chat template cannot render this request: {type(error).__name__}: {error}"
            raise ApiError(400, message, code="invalid_value", from_engine=True) from None
        if not conversation.continues:
            return text
        if _CUT_HERE not in text:
            raise bad_field("continue_final_message", "needs a chat template that prints the last message")
        return text[: text.rindex(_CUT_HERE)]

    def _run(self, messages: list[JsonObject], tools: list[Any], opens: bool, variables: JsonObject) -> str:
        request = {"messages": messages, "tools": tools or None, "add_generation_prompt": opens}
        return self._template.render({"documents": None, **self._tokens, **variables, **request})

    def _fit(self, original: JsonObject) -> JsonObject:
        message = dict(original)
        if message["role"] == "developer" and not self._knows_developer:
            message["role"] = "system"
        role, content = message["role"], message["content"]
        if type(content) is str:
            if role in self._roles_without_strings:
                message["content"] = _as_parts(content)
        elif role not in self._roles_with_parts:
            message["content"] = " ".join(texts_of(message))
        if role == "assistant" and "tool_calls" in message:
            read = arguments_text if self._takes_argument_text else arguments_object
            message["tool_calls"] = [
                {"type": "function", **call, "function": call["function"] | {"arguments": read(call)}}
                for call in message["tool_calls"]
            ]
        return message

    def _prints(self, role: str, content: Any) -> bool:
        """Whether this content comes out as its text alone."""
        for arguments in ({"key": "value"}, _SAMPLE_ARGUMENTS):
            if (text := self._try(role, content, arguments)) is not None:
                return _SAMPLE in text and f"'{_SAMPLE}'" not in text and f'"text": "{_SAMPLE}"' not in text
        return False

    def _prefers_argument_text(self, source: str) -> bool:
        if _SAMPLE_ARGUMENTS not in (self._try("tool", _SAMPLE, _SAMPLE_ARGUMENTS) or ""):
            return False
        # Of those that take both, only Kimi's gets text. Others print an object in the model's own syntax.
        with_object = self._try("tool", _SAMPLE, {"key": "value"})
        return _KIMI_ARGUMENTS in source or with_object is None or "{'key': 'value'}" in with_object

    def _try(self, role: str, content: Any, arguments: Any) -> str | None:
        """The shortest conversation in which `role` can say `content`."""
        said, asked = {"role": role, "content": content}, {"role": "user", "content": "Hello."}
        messages: list[JsonObject]
        if role == "tool":
            call = {
                "id": "123456789",
                "type": "function",
                "function": {"name": "tool", "arguments": arguments},
            }
            calling = {"role": "assistant", "content": "", "tool_calls": [call]}
            messages = [asked, calling, said | {"name": "tool", "tool_call_id": call["id"]}]
        else:
            messages = {"system": [said, asked], "user": [said], "assistant": [asked, said, asked]}[role]
        try:
            return self._run(messages, [_SAMPLE_TOOL] if role == "tool" else [], True, {})
        except Exception:
            return None


def _as_parts(text: str) -> list[JsonObject]:
    return [{"type": "text", "text": text}]
