"""Prompts from a model's chat templates."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from proxy.catalog.model_files import read_object
from proxy.prompts.base import Prompt
from proxy.prompts.codec import Codec, text_prompt
from proxy.prompts.conversation import Conversation, sorted_keys
from proxy.prompts.files import read_text
from proxy.prompts.kimi_tools import declare_tools
from proxy.prompts.templates import ChatTemplate
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

_DEFAULT, _WITH_TOOLS = "default", "tool_use"


class TemplateFormat:
    def __init__(self, codec: Codec, templates: Mapping[str, ChatTemplate], kimi_tools: bool) -> None:
        self._codec = codec
        self._templates = templates
        self._kimi_tools = kimi_tools

    def __call__(self, conversation: Conversation) -> Prompt:
        tools = conversation.callable_tools
        name = _WITH_TOOLS if tools and _WITH_TOOLS in self._templates else _DEFAULT
        if name not in self._templates:
            message = "This model has no chat template: use /v1/completions, or set --chat-template."
            raise ApiError(400, message, code="no_chat_template")
        variables: JsonObject = {}
        if self._kimi_tools and tools:  # what the checkpoint's tokenizer class would do
            conversation = replace(conversation, tools=sorted_keys(tools))
            if declarations := declare_tools(conversation.tools):
                variables["tools_ts_str"] = declarations
        return text_prompt(self._codec, self._templates[name].render(conversation, variables))


def read_templates(folder: Path, override: Path | None, tokens: Mapping[str, str]) -> dict[str, ChatTemplate]:
    """Raises ValueError. A base model has none."""
    if override is not None:
        if (source := read_text(override)) is None:
            raise ValueError(f"--chat-template: {override} does not exist")
        return {_DEFAULT: ChatTemplate(source, str(override), tokens)}
    found: dict[str, tuple[str, Path]] = {}
    for path in (folder / "chat_template.json", folder / "tokenizer_config.json"):  # later files win
        entry = read_object(path).get("chat_template")
        for variant in entry if isinstance(entry, list) else [{"name": _DEFAULT, "template": entry}]:
            if isinstance(variant, dict) and isinstance(variant.get("template"), str):
                found[str(variant.get("name"))] = variant["template"], path
    for name, file in ((_DEFAULT, "chat_template"), (_WITH_TOOLS, "additional_chat_templates/tool_use")):
        if source := read_text(path := folder / f"{file}.jinja"):
            found[name] = source, path
    return {
        name: ChatTemplate(source, str(path), tokens)
        for name, (source, path) in found.items()
        if name in (_DEFAULT, _WITH_TOOLS)
    }
