"""A model folder whose tokens are bytes, so that characters span tokens, plus Kimi's markers."""

import json
import re

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

SPECIAL = ["<|im_start|>", "<|im_end|>", "[EOS]"]
MARKERS = ["<think>", "</think>"] + [
    f"<|tool_{name}|>"
    for name in ("calls_section_begin", "calls_section_end", "call_begin", "call_argument_begin", "call_end")
]
ADDED = {token: number for number, token in enumerate(SPECIAL + MARKERS, 256)}
END_OF_TURN, EOS = ADDED["<|im_end|>"], ADDED["[EOS]"]
VOCABULARY = 320  # padded, as embedding tables are
CONTEXT = 1 << 20
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.name }} {% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    "<|im_start|>assistant{{ '\n' }}"
)
THINKING_TEMPLATE = TEMPLATE + "<think>{% if thinking is false %}</think>{% endif %}"


def encode(text):
    parts = re.split(f"({'|'.join(map(re.escape, ADDED))})", text)
    return [token for part in parts for token in ([ADDED[part]] if part in ADDED else part.encode())]


def write_model(folder, template=TEMPLATE, vocabulary=None, **generation_config):
    """As with Kimi K2.5, only generation_config.json knows the token that ends a turn."""
    tokenizer = Tokenizer(models.BPE(vocabulary or _byte_vocabulary(), []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    if vocabulary is None:
        tokenizer.add_special_tokens(SPECIAL)
        tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in MARKERS])
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    documents = {
        "tokenizer_config": {"eos_token": "[EOS]", "chat_template": template},
        "config": {"vocab_size": len(vocabulary or ()) or VOCABULARY, "max_position_embeddings": CONTEXT},
        "generation_config": {"eos_token_id": END_OF_TURN, **generation_config},
    }
    for name, document in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    return folder


def _byte_vocabulary():
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    as_themselves = {letter: ord(letter) for letter in letters if ord(letter) < 256}
    others = sorted(set(range(256)) - set(as_themselves.values()))
    return as_themselves | dict(zip(letters[len(as_themselves) :], others, strict=True))
