import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.wire import jsonio

texts = st.text(st.characters() | st.just("\ud83d"))
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**40), 10**40) | st.floats(allow_nan=False) | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
)


@given(values)
def test_a_round_trip_loses_nothing(value):
    source = json.dumps(value).encode()
    assert json.dumps(json.loads(jsonio.dumps(jsonio.loads(source)))).encode() == source


@pytest.mark.parametrize("number", [b"-9223372036854775809", b"1e400", b"-Infinity", b"NaN", b"7" * 5000])
@pytest.mark.parametrize("padding", range(6))
def test_numbers_beyond_64_bits_keep_their_text(number, padding):
    assert jsonio.dumps(jsonio.loads(b" " * padding + b"[%b]" % number)) == b"[%b]" % number


@pytest.mark.parametrize("number", [-(2**63) - 1, -(2**63), 10**19 - 1, 2**64 - 1, 2**64])
@pytest.mark.parametrize("before", ["", "[", "[1,", '{"a":', '{"a":\n'])
def test_an_integer_is_exact_at_any_distance_from_other_digits(number, before):
    value = f"{before}{number}" + {"": "", "[": "]", "{": "}"}[before[:1]]
    for distance in range(430):
        for source in (" " * distance + value, f'["{"1" * 18}{"x" * distance}",{value}]'):
            assert repr(jsonio.loads(source.encode())) == repr(json.loads(source))


@pytest.mark.parametrize("text", ["at 1798172827123456789", "id=" + "7" * 40, "0." + "3" * 30])
def test_digits_that_are_no_huge_integer_do_not_take_the_slow_path(text, monkeypatch):
    monkeypatch.delattr(jsonio, "loads_slowly")
    assert jsonio.loads(json.dumps([text]).encode()) == [text]


def test_a_bom_is_skipped():
    assert jsonio.loads(b'\xef\xbb\xbf{"a": 1}') == {"a": 1}


@pytest.mark.parametrize("data", [b'{"secret', b'"secret\xff"', b"[" * 100_000])
def test_errors_do_not_quote_the_data(data):
    with pytest.raises(ValueError, match=r"line 1|byte 7|too deeply") as caught:
        jsonio.loads(data)
    assert "secret" not in str(caught.value)
