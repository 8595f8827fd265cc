"""What tokenizer_config.json and its neighbours say about tokens."""

from dataclasses import dataclass
from pathlib import Path

from proxy.catalog.model_files import read_object
from proxy.wire.jsonio import JsonObject


@dataclass(frozen=True)
class TokenizerConfig:
    named: dict[str, str]  # such as eos_token; templates see these as variables
    added: dict[int, JsonObject]  # each has a `content`
    special: frozenset[str]  # what skip_special_tokens hides


def read_tokenizer_config(folder: Path) -> TokenizerConfig:
    path = folder / "tokenizer_config.json"
    document = read_object(folder / "special_tokens_map.json") | read_object(path)
    try:
        added = {int(key): token for key, token in (document.get("added_tokens_decoder") or {}).items()}
        special = {token["content"] for token in added.values() if token.get("special")}
        if not all(isinstance(token["content"], str) for token in added.values()):
            raise TypeError
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError(f"{path}: added_tokens_decoder must map ids to objects with a content") from None
    named = {
        key: text for key, token in document.items() if key.endswith("_token") and (text := _text(token))
    }
    for key in ("additional_special_tokens", "extra_special_tokens"):
        if isinstance(tokens := document.get(key), list):
            special.update(filter(None, map(_text, tokens)))
    return TokenizerConfig(named, added, frozenset(special | set(named.values())))


def _text(token: object) -> str | None:
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else None
