"""What an operator types: TOML files, and words that must be one of several."""

import difflib
import json
import tomllib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1


class SettingsError(Exception):
    """The operator's mistake, in one line that says where it is and how to put it right."""


def nearest(word: str, valid: Iterable[str]) -> str | None:
    """The valid word most like this one, if any is alike. Case, dashes and underscores do not count."""
    by_letters = {_letters(each): each for each in valid}
    typed = _letters(word)
    in_full = sorted((letters for letters in by_letters if len(typed) > 2 and typed in letters), key=len)
    alike = in_full or difflib.get_close_matches(typed, by_letters, n=1)
    return by_letters[alike[0]] if alike else None


def hint(match: str | None, otherwise: str) -> str:
    return f"did you mean {match}?" if match else otherwise


def one_of(word: str, choices: Iterable[str]) -> str:
    """The word, as the choices spell it. Raises ValueError when it is none of them."""
    choices = list(choices)
    for choice in choices:
        if _letters(choice) == _letters(word):
            return choice
    match = nearest(word, choices)
    guess = f"; did you mean {match}?" if match else "."
    raise ValueError(f"{word!r} is not a choice{guess} Choose from {', '.join(choices)}")


def chosen(argument: str, word: object, choices: Collection[str]) -> str:
    """`one_of` for a Python argument, which its ValueError or TypeError names."""
    if not isinstance(word, str):
        raise TypeError(f"{argument}: must be a str, not {type(word).__name__}")
    try:
        return word if word in choices else one_of(word, choices)
    except ValueError as error:
        raise ValueError(f"{argument}: {error}") from None


def _letters(word: str) -> str:
    return word.lower().replace("_", "-").strip("-")


_texts: ContextVar[dict[str, str]] = ContextVar("texts")


@contextmanager
def toml_texts(texts: dict[str, str]) -> Iterator[None]:
    """Inside it, `read_toml` takes a file's text from `texts`, by its path, and adds those that it lacks."""
    earlier = _texts.set(texts)
    try:
        yield
    finally:
        _texts.reset(earlier)


def read_toml(path: Path) -> dict[str, Any]:
    """The file's keys, less `version`."""
    texts = _texts.get({})
    try:
        if str(path) not in texts:
            texts[str(path)] = _decode(path.read_bytes())
        document = tomllib.loads(texts[str(path)])
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise SettingsError(f"{path} is not UTF-8 or UTF-16 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}") from None
    version = str(document.pop("version", 1))
    if not version.isdecimal() or int(version) < 1:
        raise SettingsError(f"{path}: version is the file format's number; write version = {FORMAT_VERSION}")
    if int(version) > FORMAT_VERSION:
        raise SettingsError(
            f"{path} has format version {version}; this release reads {FORMAT_VERSION}, so upgrade tokenmend"
        )
    return document


def _decode(data: bytes) -> str:
    text = data.decode(json.detect_encoding(data))
    return text.replace("\r\n", "\n").replace("\r", "\n")
