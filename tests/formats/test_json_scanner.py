import json
import random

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


def test_skimming_ends_where_scanning_does():
    rng = random.Random(0)
    valid = json.dumps({"a": [1, -2.5e9, 'b\\",', None, [], {}], "c": {"d": True, "e": "f", "g": [{"h": 0}]}})
    for _ in range(2000):
        at = rng.randrange(len(valid))
        text = valid[:at] + rng.choice(["", "\\", *PIECES]) + valid[at + rng.randint(0, 2) :] + " x"
        scanner, skimmer, size = JsonScanner(), JsonScanner(), rng.choice([1, 7, 30, 200])
        for at in range(0, len(text), size):
            piece = text[at : at + size]
            assert skimmer.skim(piece) == scanner.scan(piece)[1], text
            for state in ("complete", "broken", "depth", "in_string", "in_quotes", "expects_value"):
                assert getattr(skimmer, state) == getattr(scanner, state), text
