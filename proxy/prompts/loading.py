"""A model's folder as a Prompter. Each tokenizer library is imported only for a model that needs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from proxy.catalog.family import Family
from proxy.catalog.model_files import (
    TokenizerConfig,
    read_model_files,
    read_template_sources,
    read_tokenizer_config,
)
from proxy.config import Config
from proxy.prompts.base import ImageForm, Prompt, Tokenizer, text_prompt, well_formed
from proxy.prompts.conversation import Conversation, image_parts, read_conversation, sorted_keys
from proxy.prompts.deepseek import deepseek_prompt
from proxy.prompts.files import TIKTOKEN_MODEL, TOKENIZER_JSON, has_tokenizer
from proxy.prompts.kimi_k3 import KimiK3Format
from proxy.prompts.kimi_tools import declare_tools
from proxy.prompts.templates import ChatTemplates
from proxy.prompts.vision import Vision, read_vision
from proxy.request.turn import Turn
from proxy.wire.errors import ApiError, bad_field
from proxy.wire.jsonio import JsonObject

Format = Callable[[Conversation], Prompt]

_UNPRINTED = (
    "would not reach the model, because its chat template prints none."
    " Name each tool in the messages, or give the proxy a template that prints them with --chat-template"
)


def _template_prompt(tokenizer: Tokenizer, templates: ChatTemplates, conversation: Conversation) -> Prompt:
    tools = conversation.callable_tools
    variables: JsonObject = {}
    if tools and conversation.turn.family.prompt == "kimi-k2.5":  # as the checkpoint's tokenizer class would
        conversation = replace(conversation, tools=sorted_keys(tools))
        if declarations := declare_tools(conversation.tools):
            variables["tools_ts_str"] = declarations
    text = templates.render(conversation, variables)
    # A caller may describe the tools in its messages, for a template that prints none.
    is_unnamed = tools and any(name not in text for name in conversation.turn.tools)
    if is_unnamed and text == templates.render(replace(conversation, tools=[]), {}):
        raise bad_field("tools", _UNPRINTED)
    return text_prompt(tokenizer, text)


@dataclass(frozen=True)
class Prompter:
    """Requests and threads share it."""

    tokenizer: Tokenizer
    format: Format
    vision: Vision | None
    marks_spelled: bool  # whether this model's markers must be told from text that spells them

    def image_urls(self, body: JsonObject) -> list[str]:
        """In prompt order. Raises ApiError for any other media, or if the model takes no images."""
        images = list(image_parts(body["messages"]))
        if images and self.vision is None:
            raise bad_field(images[0][0], "is an image, and over gRPC only Kimi's vision models take images")
        return [url for _, url in images]

    def render(self, body: JsonObject, turn: Turn, images: Sequence[bytes], form: ImageForm) -> Prompt:
        """`images` are the files of `image_urls`. Raises ApiError. It may be slow, so call it in a thread."""
        try:
            conversation = read_conversation(body, turn)
            render = self._resumed if turn.resumes else self.format
            if not (images and self.vision):
                return render(conversation)
            conversation.image_sizes = self.vision.measure(images)
            return self.vision.attach(render(conversation), images, form)
        except RecursionError:
            raise ApiError(400, "The request is nested too deeply.", code="invalid_value") from None

    def _resumed(self, conversation: Conversation) -> Prompt:
        """The earlier attempt's prompt, and then its text. A template would drop the reasoning."""
        *history, begun = conversation.messages
        prompt = self.format(replace(conversation, messages=history, opens_reply=True, continues=False))
        family = conversation.turn.family
        is_open = family.reasoning is not None and prompt.tail.rstrip().endswith(family.reasoning.open)
        text = well_formed(family.written(begun.get("reasoning_content") or "", begun["content"], is_open))
        return replace(prompt, ids=prompt.ids + self.tokenizer.encode(text), tail=prompt.tail + text)


def load_prompter(folder: Path, family: Family, config: Config, runs_template: bool = True) -> Prompter:
    """It blocks for up to a few seconds. Raises ValueError, naming the file at fault."""
    tokens, model = read_tokenizer_config(folder), read_model_files(folder)
    kind = "template" if config.chat_template else family.prompt
    tokenizer: Tokenizer
    prompt_format: Format
    if kind == "harmony":
        from proxy.prompts.harmony import HarmonyFormat
        from proxy.prompts.harmony_tokenizer import HarmonyTokenizer

        tokenizer = HarmonyTokenizer(folder, config.harmony_vocabulary)
        prompt_format = HarmonyFormat(tokenizer)
    else:
        tokenizer = _load_tokenizer(folder, tokens, family.tokenizer == "tiktoken")
        if kind == "kimi-k3":
            prompt_format = KimiK3Format(tokenizer, knows_medium_effort=model.model_type == "kimi_k31")
        elif kind == "deepseek-v3.2":
            prompt_format = partial(deepseek_prompt, tokenizer)
        else:
            sources = read_template_sources(folder, config.chat_template) if runs_template else {}
            prompt_format = partial(_template_prompt, tokenizer, ChatTemplates(sources, tokens.named))
    own_eos = tokenizer.token_id(tokens.named.get("eos_token", ""))
    tokenizer.eos_ids = tuple(dict.fromkeys(model.eos_ids if own_eos is None else (*model.eos_ids, own_eos)))
    return Prompter(
        tokenizer,
        prompt_format,
        vision=read_vision(folder, tokenizer, config) if family.prompt in ("kimi-k2.5", "kimi-k3") else None,
        marks_spelled=family.prompt in ("harmony", "kimi-k3"),
    )


def _load_tokenizer(folder: Path, tokens: TokenizerConfig, prefers_tiktoken: bool) -> Tokenizer:
    if not has_tokenizer(folder):
        raise ValueError(f"{folder} has neither {TOKENIZER_JSON} nor {TIKTOKEN_MODEL}")
    has_json = (folder / TOKENIZER_JSON).is_file()
    if (folder / TIKTOKEN_MODEL).is_file() and (prefers_tiktoken or not has_json):
        from proxy.prompts.kimi_tokenizer import KimiTokenizer

        return KimiTokenizer(folder / TIKTOKEN_MODEL, tokens)
    from proxy.prompts.json_tokenizer import JsonTokenizer

    return JsonTokenizer(folder / TOKENIZER_JSON, tokens)
