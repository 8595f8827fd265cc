"""Prompts from a model's chat templates."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from proxy.catalog.model_files import DEFAULT_TEMPLATE, TOOL_TEMPLATE, read_template_sources
from proxy.prompts.base import Prompt
from proxy.prompts.codec import Codec, text_prompt
from proxy.prompts.conversation import Conversation, sorted_keys
from proxy.prompts.kimi_tools import declare_tools
from proxy.prompts.templates import ChatTemplate
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject


class TemplateFormat:
    def __init__(self, codec: Codec, templates: Mapping[str, ChatTemplate], kimi_tools: bool) -> None:
        self._codec = codec
        self._templates = templates
        self._kimi_tools = kimi_tools

    def __call__(self, conversation: Conversation) -> Prompt:
        tools = conversation.callable_tools
        name = TOOL_TEMPLATE if tools and TOOL_TEMPLATE in self._templates else DEFAULT_TEMPLATE
        if name not in self._templates:
            message = "This model has no usable chat template: use /v1/completions, or set --chat-template."
            raise ApiError(400, message, code="no_chat_template")
        variables: JsonObject = {}
        if self._kimi_tools and tools:  # what the checkpoint's tokenizer class would do
            conversation = replace(conversation, tools=sorted_keys(tools))
            if declarations := declare_tools(conversation.tools):
                variables["tools_ts_str"] = declarations
        return text_prompt(self._codec, self._templates[name].render(conversation, variables))


def read_templates(folder: Path, override: Path | None, tokens: Mapping[str, str]) -> dict[str, ChatTemplate]:
    """Raises ValueError. A base model has none."""
    sources = read_template_sources(folder, override)
    return {name: ChatTemplate(source, str(path), tokens) for name, (source, path) in sources.items()}
