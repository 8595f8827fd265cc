"""What the gRPC transports need from a model's files. Requests and threads share all but a Detokenizer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

# "files": each image's bytes and one placeholder. "tensors": preprocessed patches and N placeholders.
ImageForm = Literal["files", "tensors"]

_TAIL_CHARS = 256


class Detokenizer(Protocol):
    """The text of one choice. A character comes out once its last byte has."""

    def push(self, token: int) -> str: ...

    def push_all(self, ids: Sequence[int]) -> str: ...

    def flush(self) -> str:
        """U+FFFD for a character that never ended."""


class Tokenizer(Protocol):
    vocabulary_size: int
    eos_ids: tuple[int, ...]

    def encode(self, text: str, add_bos: bool = False) -> list[int]:
        """Special tokens become single ids. `add_bos` adds what the tokenizer adds to a bare completion."""

    def encode_plain(self, text: str) -> list[int]:
        """Text that spells a special token stays text."""

    def token_id(self, text: str) -> int | None:
        """The id of a special token."""

    def detokenizer(self, skip_special: bool, mark_spelled: bool = False) -> Detokenizer:
        """With `mark_spelled`, a "<" from an ordinary token comes out as `turn.SPELLED_BRACKET`."""

    def token_bytes(self, token: int) -> bytes:
        """For logprobs. Empty for an id that the vocabulary lacks."""


@dataclass(slots=True)
class Tensor:
    data: bytes  # little-endian, row by row
    shape: tuple[int, ...]
    dtype: str  # numpy's name


@dataclass(slots=True)
class ImageTensors:
    pixel_values: Tensor
    extras: dict[str, Tensor]  # such as grid_thws
    placeholder_id: int
    ranges: list[tuple[int, int]]  # each image's offset and length in the prompt


@dataclass(slots=True)
class Prompt:
    ids: list[int]
    tail: str  # the last characters, for `Turn.prompt_tail`
    image_files: Sequence[bytes] = ()
    image_tensors: ImageTensors | None = None
    stop_ids: Sequence[int] = field(default_factory=tuple)  # the format's own, such as Harmony's


def text_prompt(tokenizer: Tokenizer, text: str) -> Prompt:
    return Prompt(tokenizer.encode(text), text[-_TAIL_CHARS:])


def ids_prompt(tokenizer: Tokenizer, ids: list[int], stop_ids: Iterable[int] = ()) -> Prompt:
    tail = b"".join(map(tokenizer.token_bytes, ids[-_TAIL_CHARS:])).decode(errors="ignore")
    return Prompt(ids, tail[-_TAIL_CHARS:], stop_ids=tuple(stop_ids))


def required_id(tokenizer: Tokenizer, text: str) -> int:
    token = tokenizer.token_id(text)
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
