"""A model's folder as a Prompter. Each tokenizer library is imported only for a model that needs it."""

from functools import partial
from pathlib import Path

from proxy.catalog.family import Family
from proxy.catalog.model_files import read_model_files
from proxy.config import Config
from proxy.prompts.base import Prompter
from proxy.prompts.codec import Codec
from proxy.prompts.deepseek import deepseek_prompt
from proxy.prompts.files import TIKTOKEN_MODEL, TOKENIZER_JSON, has_tokenizer
from proxy.prompts.kimi_k3 import KimiK3Format
from proxy.prompts.prompter import Format, ModelPrompter
from proxy.prompts.template_format import TemplateFormat, read_templates
from proxy.prompts.tokenizer_config import TokenizerConfig, read_tokenizer_config
from proxy.prompts.vision import read_vision


def load_prompter(folder: Path, family: Family, config: Config, runs_template: bool = True) -> Prompter:
    """It blocks for up to a few seconds. Raises ValueError, naming the file at fault."""
    tokens, model = read_tokenizer_config(folder), read_model_files(folder)
    kind = "template" if config.chat_template else family.prompt
    codec: Codec
    prompt_format: Format
    if kind == "harmony":
        from proxy.prompts.harmony import HarmonyFormat
        from proxy.prompts.harmony_tokenizer import HarmonyTokenizer

        codec = HarmonyTokenizer(folder, config.harmony_vocabulary)
        prompt_format = HarmonyFormat(codec)
    else:
        codec = _load_tokenizer(folder, tokens, family.tokenizer == "tiktoken")
        if kind == "kimi-k3":
            prompt_format = KimiK3Format(codec, knows_medium_effort=model.model_type == "kimi_k31")
        elif kind == "deepseek-v3.2":
            prompt_format = partial(deepseek_prompt, codec)
        else:
            templates = read_templates(folder, config.chat_template, tokens.named) if runs_template else {}
            prompt_format = TemplateFormat(codec, templates, kimi_tools=family.prompt == "kimi-k2.5")
    own_eos = codec.token_id(tokens.named.get("eos_token", ""))
    codec.eos_ids = tuple(dict.fromkeys(model.eos_ids if own_eos is None else (*model.eos_ids, own_eos)))
    return ModelPrompter(
        codec,
        prompt_format,
        vision=read_vision(folder, codec, config) if family.prompt in ("kimi-k2.5", "kimi-k3") else None,
        marks_spelled=family.prompt in ("harmony", "kimi-k3"),
    )


def _load_tokenizer(folder: Path, tokens: TokenizerConfig, prefers_tiktoken: bool) -> Codec:
    if not has_tokenizer(folder):
        raise ValueError(f"{folder} has neither {TOKENIZER_JSON} nor {TIKTOKEN_MODEL}")
    has_json = (folder / TOKENIZER_JSON).is_file()
    if (folder / TIKTOKEN_MODEL).is_file() and (prefers_tiktoken or not has_json):
        from proxy.prompts.kimi_tokenizer import KimiTokenizer

        return KimiTokenizer(folder / TIKTOKEN_MODEL, tokens)
    from proxy.prompts.json_tokenizer import JsonTokenizer

    return JsonTokenizer(folder / TOKENIZER_JSON, tokens)
