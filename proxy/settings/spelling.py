"""What the operator probably meant."""

import difflib
from collections.abc import Iterable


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


def _letters(word: str) -> str:
    return word.lower().replace("_", "-").strip("-")
