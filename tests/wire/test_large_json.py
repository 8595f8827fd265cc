"""Large JSON reads as the standard library reads it."""

import json

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.wire import jsonio, large_json

TEXTS = st.text('"\\[]{},: é', max_size=12) | st.sampled_from(["logprobs", "token_ids", '"logprobs":['])
VALUES = st.recursive(
    TEXTS | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=12,
)


@settings(max_examples=60)
@given(VALUES, VALUES, st.sampled_from([1, 7, 1000]), st.sampled_from([None, 1]))
def test_a_reply_survives_whatever_its_per_token_fields_hold(logprobs, message, step, indent):
    doc = {"prompt_logprobs": [[[[[[[logprobs]]]]]]], "choices": [{"logprobs": logprobs, "message": message}]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large_json, "_STEP_BYTES", step)
        read = large_json.loads_reply(json.dumps(doc, indent=indent).encode())
    assert json.loads(jsonio.dumps(read)) == doc
    assert read["choices"][0]["message"] == message


def test_logprobs_stay_bytes():
    read = large_json.loads_reply(b'{"choices":[{"logprobs":{"a": [-Infinity]}}]}')
    assert type(read["choices"][0]["logprobs"]) is orjson.Fragment
    assert jsonio.dumps(read) == b'{"choices":[{"logprobs":{"a": [-Infinity]}}]}'


@pytest.mark.parametrize("cut", [b'{"logprobs":[[1]', b'{"logprobs":["a'])
def test_a_cut_reply_is_an_error(cut):
    with pytest.raises(ValueError, match="no end"):
        large_json.loads_reply(cut)
