"""Caches are limited by size, and so is what one schema may compile to."""

import pytest

from proxy.schemas import validation
from proxy.schemas.cache import SizedCache


def test_the_least_recently_used_make_room():
    cache = SizedCache(25_000)
    cache.put(b"a", 1, 10_000)
    cache.put(b"b", 2, 10_000)
    assert cache[b"a"] == 1
    cache.put(b"c", 3, 10_000)
    assert (cache[b"a"], cache[b"c"]) == (1, 3)
    with pytest.raises(KeyError):
        cache[b"b"]


@pytest.mark.parametrize(
    ("pattern", "fields", "verdict"),
    [
        (r"^\p{L}{1,16}$", 1, "invalid"),
        (r"^\p{L}{1,16}$", 400, "unchecked"),
        ("^[a-z]{1,16}$", 400, "invalid"),
    ],
)
def test_the_patterns_of_a_schema_share_one_limit(monkeypatch, pattern, fields, verdict):
    monkeypatch.setattr(validation, "_ALLOWANCE", validation._Allowance())
    schema = {"properties": {f"f{each}": {"pattern": f"{pattern}|^-{each}$"} for each in range(fields)}}
    assert validation.judge('{"f0": "1"}', schema) == verdict
