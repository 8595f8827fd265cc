"""Small model folders, and requests rendered through them."""

import base64
import io
import json

from PIL import Image
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

from proxy.catalog.profiles import FAMILIES
from proxy.config import Config
from proxy.prompts.conversation import read_data_url
from proxy.prompts.loading import load_prompter
from proxy.request.turn import Turn
from proxy.rewrites.constraints import read_constraint
from proxy.rewrites.thinking import read_switch
from proxy.rewrites.tools import read_tool_choice, read_tools

KIMI_MEDIA = ["<|media_begin|>", "<|media_content|>", "<|media_end|>", "<|media_pad|>"]
KIMI_K2 = [
    "[BOS]",
    "[EOS]",
    "<|im_end|>",
    "<|im_user|>",
    "<|im_assistant|>",
    "<|im_system|>",
    "<|im_middle|>",
]
KIMI_K3 = ["[BOS]", "[EOS]", "<|end_of_msg|>", "<|open|>", "<|close|>", "<|sep|>"]
DEEPSEEK = ["<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>", "<｜User｜>", "<｜Assistant｜>", "｜DSML｜"]
# Each is one token only if nothing cuts it.
KIMI_MERGES = [
    b"aa",
    b'="',
    b" role",
    b" r",
    b" ro",
    b" rol",
    b"e=",
    b"\xe4\xbd",
    "你".encode(),
    b"12",
    b"123",
    b"34",
]

KIMI_TEMPLATE = """\
{%- if tools %}<|im_system|>tool_declare<|im_middle|>
{{- tools_ts_str or tools | tojson(separators=(',', ':')) }}<|im_end|>{% endif %}
{%- for message in messages %}<|im_user|>{{ message.role }}<|im_middle|>
  {%- if message.content is string %}{{ message.content }}
  {%- else %}{% for part in message.content %}
    {%- if part.type == 'image_url' %}<|media_begin|>image<|media_content|><|media_pad|><|media_end|>
    {%- else %}{{ part.text }}{% endif %}
  {%- endfor %}{% endif %}
  {%- for call in message.tool_calls %}{{ call.id }}<|tool_call_argument_begin|>
    {{- call.function.arguments if call.function.arguments is string else call.function.arguments | tojson }}
  {%- endfor %}<|im_end|>
{%- endfor %}<|im_assistant|><think>"""


def write_json(folder, name, document):
    (folder / name).write_text(json.dumps(document))


def byte_model(folder, template=None, special=("<s>", "</s>"), markers=("<think>",), **config):
    """One token per byte. The tokenizer puts the first special token before a bare text."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: at for at, piece in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special))
    tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in markers])
    tokenizer.post_processor = processors.TemplateProcessing(
        "bos $A", special_tokens=[{"id": "bos", "ids": [256], "tokens": [special[0]]}]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    named = {"bos_token": special[0], "eos_token": {"content": special[1]}, "chat_template": template}
    write_json(folder, "tokenizer_config.json", named | config)
    return folder


def kimi_model(folder, special=KIMI_K2, template=KIMI_TEMPLATE, pieces=KIMI_MERGES):
    ranks = [bytes([byte]) for byte in range(256)] + list(pieces)
    lines = (b"%b %d\n" % (base64.b64encode(piece), rank) for rank, piece in enumerate(ranks))
    (folder / "tiktoken.model").write_bytes(b"".join(lines))
    names = enumerate([*special, *KIMI_MEDIA, "<think>"], len(ranks))
    added = {token: {"content": name, "special": name != "<think>"} for token, name in names}
    config = {"added_tokens_decoder": added, "eos_token": "[EOS]", "tokenizer_class": "TikTokenTokenizer"}
    write_json(folder, "tokenizer_config.json", config)
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return folder


class Model:
    def __init__(self, folder, profile="generic", **settings):
        self.family = FAMILIES[profile]
        self.config = Config(upstream="grpc://127.0.0.1:1", **settings)
        self.prompter = load_prompter(folder, self.family, self.config)
        self.tokenizer = self.prompter.tokenizer

    def prompt(self, *messages, form="files", **fields):
        body = {"messages": list(messages), **fields}
        turn = Turn(
            self.family,
            read_tools(body.get("tools", []), "tools", set()),
            thinking=read_switch(body, self.family),
        )
        read_constraint(body, turn)
        read_tool_choice(body, turn)
        files = [read_data_url(url, 1 << 30) for url in self.prompter.image_urls(body)]
        return self.prompter.render(body, turn, files, form)

    def text(self, *messages, **fields):
        return self.decode(self.prompt(*messages, **fields).ids)

    def decode(self, ids):
        return b"".join(map(self.tokenizer.token_bytes, ids)).decode()

    def pieces(self, ids, skip_special=False, mark_spelled=False):
        """What each push returns, then the flush."""
        detokenizer = self.tokenizer.detokenizer(skip_special, mark_spelled)
        return [*map(detokenizer.push, ids), detokenizer.flush()]


def system(content, **fields):
    return {"role": "system", "content": content, **fields}


def user(content, **fields):
    return {"role": "user", "content": content, **fields}


def assistant(content, *calls, **fields):
    return {
        "role": "assistant",
        "content": content,
        **({"tool_calls": list(calls)} if calls else {}),
        **fields,
    }


def call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(call_id, content, **fields):
    return {"role": "tool", "tool_call_id": call_id, "content": content, **fields}


def tool(name, **fields):
    return {"type": "function", "function": {"name": name, **fields}}


def text_part(text):
    return {"type": "text", "text": text}


def image_file(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def plain_image(width, height, colour=(255, 0, 0), kind="PNG"):
    return image_file(Image.new("RGBA" if len(colour) == 4 else "RGB", (width, height), colour), kind)


def image_part(data):
    return {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{base64.b64encode(data).decode()}"},
    }


TIDES = tool(
    "tides",
    description="Tide times.",
    parameters={"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]},
)
