"""Caches are limited by size, and so is what one schema may compile to."""

import pytest

from proxy.schemas import validation
from proxy.schemas.survey import by_memory


def test_the_least_recently_used_make_room():
    cache = by_memory(25_000)
    cache[b"a"], cache[b"b"] = (1, 10_000), (2, 10_000)
    assert cache[b"a"] == (1, 10_000)
    cache[b"c"] = (3, 10_000)
    assert set(cache) == {b"a", b"c"}


def test_tiny_entries_do_not_fill_all_the_room():
    cache = by_memory(1 << 30)
    for number in range(4097):
        cache[b"%d" % number] = (number, 0)
    assert b"1" in cache
    assert b"0" not in cache


@pytest.mark.parametrize(
    ("pattern", "fields", "verdict"),
    [
        (r"^\p{L}{1,16}$", 1, "invalid"),
        (r"^\p{L}{1,16}$", 400, "unchecked"),
        ("^[a-z]{1,16}$", 400, "invalid"),
        (r"(?i)^\p{L}$", 2, "invalid"),
        (r"(?i)^\p{Any}$", 9, "unchecked"),
        (r"(?i)^[\s\S]$", 9, "unchecked"),
        ("(?i)^[a-z]$", 100, "invalid"),
    ],
)
def test_the_patterns_of_a_schema_share_one_limit(pattern, fields, verdict):
    schema = {"properties": {f"f{each}": {"pattern": f"{pattern}|^-{each}$"} for each in range(fields)}}
    assert validation.judge('{"f0": "1"}', schema) == verdict


@pytest.mark.parametrize(
    ("field", "fields", "counted"),
    [
        ({"pattern": "^[a-z]+$"}, 20, "invalid"),
        ({"pattern": r"^\p{L}{1,16}-$"}, 1, "invalid"),
        ({"type": "null", "description": "word " * 100}, 100, "invalid"),
        ({"pattern": r"^\p{L}{1,16}-$"}, 4, "unchecked"),
        ({"type": "null"}, 1001, "unchecked"),
    ],
)
def test_load_changes_only_how_a_large_schema_is_counted(monkeypatch, field, fields, counted):
    validation._CACHE.clear()
    monkeypatch.setattr(validation, "_ALLOWANCE", validation._Allowance())
    validation._ALLOWANCE.spend(3600)
    schema = {"properties": {f"f{each}": field for each in range(fields)}}
    assert validation.judge_for_metrics('{"f0": "1"}', schema) == counted
    assert validation.judge('{"f0": "1"}', schema) == "invalid"
