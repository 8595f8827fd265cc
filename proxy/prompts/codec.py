"""What the prompt formats need from a tokenizer, beyond what the transports do."""

from collections.abc import Iterable
from typing import Protocol

from proxy.prompts.base import Prompt, Tokenizer

_TAIL_CHARS = 256


class Codec(Tokenizer, Protocol):
    def encode_plain(self, text: str) -> list[int]:
        """Text that spells a special token stays text."""

    def token_id(self, text: str) -> int | None:
        """The id of a special token."""


def text_prompt(codec: Codec, text: str) -> Prompt:
    return Prompt(codec.encode(text), text[-_TAIL_CHARS:])


def ids_prompt(codec: Codec, ids: list[int], stop_ids: Iterable[int] = ()) -> Prompt:
    tail = b"".join(map(codec.token_bytes, ids[-_TAIL_CHARS:])).decode(errors="ignore")
    return Prompt(ids, tail[-_TAIL_CHARS:], stop_ids=tuple(stop_ids))


def required_id(codec: Codec, text: str) -> int:
    token = codec.token_id(text)
    if token is None:
        raise ValueError(f"the tokenizer has no {text} token: check --profile and the model's files")
    return token


def well_formed(text: str) -> str:
    """JSON can hold half of a surrogate pair, which tokenizers refuse."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text
