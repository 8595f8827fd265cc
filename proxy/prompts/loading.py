"""A model's folder as a Prompter."""

from pathlib import Path

from proxy.config import Config
from proxy.engines.model_files import read_model_files
from proxy.formats.family import Family
from proxy.prompts.base import Prompter
from proxy.prompts.files import TOKENIZER_JSON
from proxy.prompts.json_tokenizer import JsonTokenizer
from proxy.prompts.prompter import ModelPrompter
from proxy.prompts.templates import read_templates
from proxy.prompts.tokenizer_config import read_tokenizer_config


def load_prompter(folder: Path, family: Family, config: Config) -> Prompter:
    """It blocks for up to a few seconds. Raises ValueError, naming the file at fault."""
    tokens = read_tokenizer_config(folder)
    tokenizer = JsonTokenizer(folder / TOKENIZER_JSON, tokens, read_model_files(folder).eos_ids)
    return ModelPrompter(tokenizer, read_templates(folder, config.chat_template, tokens.named))
