import json

from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.formats.json_scanner import JsonScanner

PIECES = [*'{}[]",: \n01-.e', '"a"', '{"a":', '"\\""', "true", "nul", "null", "1" * 40]


def is_json(text):
    try:
        json.loads(text, strict=False)
    except ValueError:
        return False
    return True


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.randoms(use_true_random=True))
def test_agrees_with_the_standard_library_at_any_cut(rng):
    for _ in range(100):
        text = "".join(rng.choices(PIECES, k=rng.randint(1, 5))) + " "
        scanner, size = JsonScanner(), rng.randint(1, 50)
        pieces = [text[at : at + size] for at in range(0, len(text), size)]
        read = "".join(token for piece in pieces for _, token in scanner.scan(piece)[0])
        assert text.startswith(read)
        assert (scanner.complete and text[len(read) :].isspace()) == is_json(text), text
