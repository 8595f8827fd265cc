"""The same files and requests through `transformers`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.prompts.models import TIDES, Model, assistant, call, result, system, user

TEXTS = st.lists(
    st.sampled_from(["<|im_end|>", "<|im_start|>", "你好", "😀", " ", "\n", "12", "'s"]) | st.text(max_size=9)
).map("".join)
MESSAGES = st.lists(
    st.one_of(*(TEXTS.map(role) for role in (system, user, assistant))), min_size=1, max_size=5
)

FEATURES = """\
{{ bos_token }}{{ strftime_now('%Y') | length }}{{ documents is none }}{{ mood }}
{% for tool in tools %}
    {{ tool | tojson }} {{ tool.function | tojson(indent=2, sort_keys=true) }}
{% endfor %}
{% for message in messages %}
    {% if message.role == 'system' %}{% continue %}{% endif %}
    {% generation %}{{ message.content }}{% endgeneration %}
    {% for call in message.tool_calls %}{{ call.function.arguments | tojson }}{% endfor %}
    {% if message.role == 'tool' %}{% break %}{% endif %}
{% endfor %}{{ eos_token }}
"""


@pytest.fixture(scope="module")
def reference(chatml_folder):
    """AutoTokenizer may rebuild a tokenizer as its class's, and lose tokenizer.json's rule for digits."""
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(chatml_folder)


@pytest.fixture(scope="module")
def chatml(chatml_folder):
    return Model(chatml_folder)


@given(messages=MESSAGES, opens=st.booleans())
def test_prompts_have_the_same_ids(chatml, reference, messages, opens):
    expected = reference.apply_chat_template(messages, add_generation_prompt=opens, return_dict=False)
    assert chatml.prompt(*messages, add_generation_prompt=opens).ids == expected


@given(text=TEXTS)
def test_bare_completions_have_the_same_ids(chatml, reference, text):
    assert chatml.tokenizer.encode(text, add_bos=True) == reference.encode(text)


@given(
    ids=st.lists(st.integers(0, 300) | st.integers(0, 50258) | st.integers(50256, 50258)), skip=st.booleans()
)
def test_replies_have_the_same_text(chatml, reference, ids, skip):
    assert "".join(chatml.pieces(ids, skip)) == reference.decode(ids, skip_special_tokens=skip)


def test_a_prompt_that_is_encoded_in_pieces_has_the_same_ids(chatml, reference):
    messages = [role(f" {number} tides,\n" * 1500) for number in range(4) for role in (user, assistant)]
    expected = reference.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert chatml.prompt(*messages).ids == expected


def test_a_continued_message_ends_in_the_same_place(chatml, reference):
    messages = [user("Count."), assistant("One, two, ")]
    expected = reference.apply_chat_template(messages, continue_final_message=True, return_dict=False)
    assert chatml.prompt(*messages, continue_final_message=True).ids == expected


def test_a_template_has_the_same_filters_tags_and_whitespace(chatml_folder, reference, tmp_path):
    def history(arguments):
        return [
            system("s"),
            user("q"),
            assistant("a", call("1", "tides", arguments)),
            result("1", "r"),
            user("z"),
        ]

    (path := tmp_path / "features.jinja").write_text(FEATURES)
    arguments = {"port": "<Å'&>", "days": 2}
    expected = reference.apply_chat_template(
        history(arguments), [TIDES], chat_template=FEATURES, mood="calm", return_dict=False
    )
    model = Model(chatml_folder, chat_template=path)
    prompt = model.prompt(
        *history(json.dumps(arguments)), tools=[TIDES], chat_template_kwargs={"mood": "calm"}
    )
    assert prompt.ids == expected
