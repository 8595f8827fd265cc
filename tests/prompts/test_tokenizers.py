import sys
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from proxy.request.turn import SPELLED_BRACKET
from tests.prompts.models import Model, byte_model, kimi_model, user, write_json


def sentencepiece_model(folder):
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "▁a"]
    vocabulary = {piece: at for at, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(
    scope="module",
    params=["bytes", "sentencepiece", "kimi", pytest.param("chatml", marks=pytest.mark.downloads)],
)
def model(request, tmp_path_factory):
    if request.param == "chatml":
        return Model(request.getfixturevalue("chatml_folder"))
    write = {"bytes": byte_model, "sentencepiece": sentencepiece_model, "kimi": kimi_model}[request.param]
    return Model(write(tmp_path_factory.mktemp("model")))


@given(data=st.data())
def test_pieces_join_to_the_whole_for_any_ids(model, data):
    ids = data.draw(st.lists(st.integers(0, 290) | st.integers(0, model.tokenizer.vocabulary_size + 9)))
    whole = b"".join(map(model.tokenizer.token_bytes, ids)).decode(errors="replace")
    assert "".join(model.pieces(ids)) == whole


@pytest.mark.parametrize("text", ["你好，世界", "👩‍👩‍👧 🇯🇵", " a a", "é\ufffd<", "𠀀\n\t"])
def test_text_comes_back_exactly_with_nothing_left_to_flush(model, text):
    *pieces, flushed = model.pieces(model.tokenizer.encode(text))
    assert ("".join(pieces), flushed) == (text, "")


def test_an_id_beyond_the_vocabulary_has_no_bytes(model):
    unknown = [-1, model.tokenizer.vocabulary_size, 2**32 - 1, 2**40]
    assert set(map(model.tokenizer.token_bytes, unknown)) == {b""}
    assert model.tokenizer.token_bytes(model.tokenizer.vocabulary_size - 1)


def test_half_a_surrogate_pair_is_replaced(model):
    assert model.decode(model.tokenizer.encode("a\ud83d")) == "a\ufffd"


@pytest.fixture(params=[(byte_model, "</s>"), (kimi_model, "<|im_end|>")], ids=["json", "tiktoken"])
def small(request, tmp_path):
    write, end = request.param
    model = Model(write(tmp_path))
    model.end = end
    return model


def test_a_character_comes_out_with_its_last_byte(small):
    ids = small.tokenizer.encode("😀")
    assert small.pieces(ids) == ["", "", "", "😀", ""]
    assert small.pieces(ids[:3]) == ["", "", "", "\ufffd"]


def test_skipping_hides_special_tokens_and_keeps_other_markers(small):
    ids = small.tokenizer.encode(f"<think>x{small.end}")
    for _ in range(2):  # the second time from the table
        assert small.pieces(ids) == ["<think>", "x", small.end, ""]
        assert small.pieces(ids, skip_special=True) == ["<think>", "x", "", ""]


def test_only_a_spelled_bracket_is_marked(small):
    ids = small.tokenizer.encode(f"{small.end}<")
    for _ in range(2):
        assert small.pieces(ids, mark_spelled=True) == [small.end, SPELLED_BRACKET, ""]
        assert small.pieces(ids) == [small.end, "<", ""]


def test_a_prompt_has_one_bos_and_a_bare_completion_gets_one(tmp_path):
    model = Model(byte_model(tmp_path, "{{ bos_token }}{{ messages[0].content }}"))
    assert model.pieces(model.prompt(user("a")).ids) == ["<s>", "a", ""]
    assert model.pieces(model.tokenizer.encode("a", add_bos=True)) == ["<s>", "a", ""]


def test_eos_ids_are_merged_from_every_file(tmp_path):
    write_json(byte_model(tmp_path), "config.json", {"eos_token_id": 1})
    write_json(tmp_path, "generation_config.json", {"eos_token_id": [2, 1]})
    assert Model(tmp_path).tokenizer.eos_ids == (1, 2, 257)


def test_a_token_listed_only_in_the_config_is_added(tmp_path):
    added = {"259": {"content": "<late>", "special": True}}
    assert Model(byte_model(tmp_path, added_tokens_decoder=added)).tokenizer.encode("<late>") == [259]


def test_a_long_prompt_is_not_cut_before_a_token_that_takes_the_space_before_it(tmp_path):
    added = {"259": {"content": "<end>", "lstrip": True}}
    model = Model(byte_model(tmp_path, added_tokens_decoder=added, eos_token="<end>"))
    assert model.decode(model.tokenizer.encode("a" * 40_000 + " <end>")).endswith("a<end>")


def test_a_saved_truncation_or_padding_is_ignored(tmp_path):
    path = str(byte_model(tmp_path) / "tokenizer.json")
    saved = Tokenizer.from_file(path)
    saved.enable_truncation(4)
    saved.enable_padding(length=20)
    saved.save(path)
    assert len(Model(tmp_path).tokenizer.encode("0123456789")) == 10


def test_a_decoder_that_looks_at_neighbours_streams_too(tmp_path):
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "tide": 1, "##s": 2, "turn": 3, "<": 4}))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Whitespace(), decoders.WordPiece()
    tokenizer.add_special_tokens(["[SEP]"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    pieces = Model(tmp_path).pieces([1, 2, 5, 99, 3, 4], skip_special=True, mark_spelled=True)
    assert pieces == ["tide", "s", "", "", " turn", f" {SPELLED_BRACKET}", ""]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("1234", ["123", "4"]),  # at most three digits
        ("aa你aa", ["aa", "你", "aa"]),
        (' role="', [" role", '="']),
        ("<|reserved_token_300|>", ["<|reserved_token_300|>"]),
    ],
)
def test_kimi_splits_words_its_own_way(tmp_path, text, tokens):
    model = Model(kimi_model(tmp_path))
    assert model.pieces(model.tokenizer.encode(text))[:-1] == tokens


def test_kimi_never_joins_han_to_other_letters(tmp_path):
    model = Model(kimi_model(tmp_path, pieces=[b"a\xe4", b"a\xc3"]))
    assert [len(model.tokenizer.encode(text)) for text in ("a你", "aé")] == [4, 2]


def test_kimi_cuts_long_runs_and_long_texts_but_no_marker(tmp_path):
    model = Model(kimi_model(tmp_path))
    for lead in ("." * 24_999, ". " * 6251 + "." * 24_999, ". " * 199_999 + " "):
        assert model.pieces(model.tokenizer.encode(lead + "aa")[-2:]) == ["a", "a", ""]
        assert model.pieces(model.tokenizer.encode(lead[:-1] + "aa")[-1:]) == ["aa", ""]
        assert model.pieces(model.tokenizer.encode(lead + "<|im_end|>")[-1:]) == ["<|im_end|>", ""]


def test_encoding_lets_other_threads_run(small):
    """With no forced switches, the other thread runs only if the tokenizer gives up the GIL."""
    text, turns, done = "a word " * 40_000, [], threading.Event()

    def count():
        while not done.is_set():
            turns.append(None)
            time.sleep(0.0001)

    interval, other = sys.getswitchinterval(), threading.Thread(target=count)
    sys.setswitchinterval(60)
    try:
        other.start()
        before = len(turns)
        small.tokenizer.encode(text)
        assert len(turns) > before
    finally:
        done.set()
        sys.setswitchinterval(interval)
        other.join()
