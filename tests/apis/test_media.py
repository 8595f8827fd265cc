"""Media that the model cannot take never ends a conversation."""

import base64
import json

import pytest

from proxy.catalog.model_files import read_model_files
from tests.apis.asking import PICTURE, chat_call, result, text, user
from tests.support import wire

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
every_api = pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
TEXT_ONLY = "Model only supports text input; received unsupported content type 'image_url'."
SAID = {"role": "assistant", "content": "Seen."}


def part(path, media_type, content=b"hi"):
    data = base64.b64encode(content).decode()
    url, is_image = f"data:{media_type};base64,{data}", media_type.startswith("image/")
    if path == MESSAGES:
        source = {"type": "base64", "media_type": media_type, "data": data}
        return {"type": "image" if is_image else "document", "source": source}
    if path == RESPONSES:
        return (
            {"type": "input_image", "image_url": url}
            if is_image
            else {"type": "input_file", "file_data": url}
        )
    return (
        {"type": "image_url", "image_url": {"url": url}}
        if is_image
        else {"type": "file", "file": {"file_data": url}}
    )


def read(path, inside, beside=()):
    """A call and its result."""
    if path == MESSAGES:
        use = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "read", "input": {}}]}
        return [use, user([{"type": "tool_result", "tool_use_id": "a", "content": inside}, *beside])]
    after = [user(list(beside))] if beside else []
    if path == RESPONSES:
        call = {"type": "function_call", "call_id": "a", "name": "read"}
        return [call, {"type": "function_call_output", "call_id": "a", "output": inside}, *after]
    return [{"role": "assistant", "tool_calls": [chat_call("a", "read", "{}")]}, result("a", inside), *after]


async def ask(proxy, path, history):
    fields = {"input": history} if path == RESPONSES else {"messages": history, "max_tokens": 9}
    async with proxy.post(path, json={"model": "m", **fields}) as response:
        return response.status, await response.text()


def refuses(engine, message, what="image_url", status=400):
    @engine.on_chat
    async def answer(asked):
        if what in json.dumps(asked.json):
            asked.reply({"error": {"message": message}}, status)
        else:
            asked.reply(wire.completion("Fine."))


@every_api
async def test_a_refusal_is_remembered_and_the_prefix_holds(proxy, engine, path):
    refuses(engine, TEXT_ONLY)
    history = [user("Go."), *read(path, [part(path, "image/png")])]
    assert (await ask(proxy, path, history))[0] == 200
    assert (await ask(proxy, path, [*history, SAID, user("More.")]))[0] == 200
    _, _probe, second, third = (asked.json["messages"] for asked in engine.generations)
    assert second[-1] == result("a", "[image/png omitted: this model cannot read it]")
    assert third[: len(second)] == second


@every_api
@pytest.mark.parametrize("media_type", ["image/png", "application/pdf"])
async def test_only_the_newest_user_message_is_refused(proxy, engine, path, media_type):
    refuses(engine, TEXT_ONLY)
    media = part(path, media_type)
    for ending in ([], [{"role": "system", "content": "Be brief."}]):
        status, body = await ask(proxy, path, [user([media]), *ending])
        assert (status, media_type in body, "[0].content[0]" in body) == (400, True, True)
    for history in (
        [user([media]), user("Never mind.")],
        [user([media]), SAID, user("More.")],
        [user("Go."), *read(path, "Read.", beside=[media])],
    ):
        assert (await ask(proxy, path, history))[0] == 200
        assert f"[{media_type} omitted" in json.dumps(engine.generations[-1].json)


@pytest.mark.parametrize(
    ("status", "message", "remembered"),
    [
        (400, "/models/m is not a multimodal model", True),
        (400, "At most 0 image(s) may be provided in one prompt.", True),
        (400, "Unknown modality: image", True),
        (500, "image input is not supported - hint: provide the mmproj", True),
        (400, "At most 1 image(s) may be provided in one prompt.", False),
        (400, "This model does not support image format webp", False),
        (400, "Unsupported content type 'image/webp'", False),
        (400, "image_url is not supported for role tool", False),
        (500, "cannot identify image file", False),
        (400, "Could not decode image: Unsupported BMP compression (5)", False),
    ],
)
async def test_which_refusals_hold_for_other_requests(proxy, engine, status, message, remembered):
    refuses(engine, message, status=status)
    for _ in range(2):
        assert (await ask(proxy, CHAT, [user([PICTURE]), SAID, user("A text-only model?")]))[0] == 200
    attempts = [asked for asked in engine.generations if len(asked.json["messages"]) > 1]
    assert len(attempts) == (3 if remembered else 4)


@pytest.mark.parametrize("message", [TEXT_ONLY, "Failed to load image: Unsupported BMP compression (5)"])
async def test_one_refused_file_does_not_blind_the_model(proxy, engine, message):
    refuses(engine, message, what="data:image/bmp")
    odd, good = part(CHAT, "image/bmp"), part(CHAT, "image/png")
    assert (await ask(proxy, CHAT, [user([odd])]))[0] == 400
    for history in ([user([good])], [user([odd]), SAID, user([good])]):
        assert (await ask(proxy, CHAT, history))[0] == 200
        assert engine.generations[-1].json["messages"][-1]["content"] == [good]


async def test_a_damaged_old_image_spares_the_newest_result(proxy, engine):
    refuses(engine, "cannot identify image file", what="AAAA")
    good = part(CHAT, "image/jpeg")
    assert (await ask(proxy, CHAT, [user([PICTURE]), *read(CHAT, [good])]))[0] == 200
    assert engine.generations[-1].json["messages"][-1]["content"] == [good]
    assert (await ask(proxy, CHAT, [user([PICTURE])]))[0] == 400


async def test_other_errors_leave_media_alone(proxy, engine):
    refuses(engine, "The vision encoder is out of memory.", status=500)
    assert (await ask(proxy, CHAT, [user([PICTURE]), SAID, user("More.")]))[0] == 500
    assert len(engine.generations) == 1


async def test_a_count_survives_too(start_proxy, engine):
    refuses(engine, TEXT_ONLY)
    history = [user("Go."), *read(MESSAGES, [part(MESSAGES, "image/png")])]
    assert (await ask(await start_proxy(engine="generic"), f"{MESSAGES}/count_tokens", history))[0] == 200


@every_api
async def test_text_documents(proxy, engine, path):
    refuses(engine, TEXT_ONLY)
    for media_type, words, encoding in [
        ("text/csv", "潮,14:05", "utf-8-sig"),
        ("application/octet-stream", "潮,14:05", "utf-16"),
        ("text/csv;charset=Shift_JIS", "潮,14:05", "shift_jis"),
        ('text/plain; CHARSET="windows-1251"', "Прилив", "cp1251"),
        ("text/csv;charset=iso-8859-1", "潮,14:05", "utf-8-sig"),
        ("text/csv;charset=us-ascii", "潮,14:05", "utf-8"),
        ("text/csv;charset=punycode", "tide-table", "ascii"),
        ("text/csv", "Grüße;£5", "cp1252"),
    ]:
        document = part(path, media_type, words.encode(encoding))
        assert (await ask(proxy, path, [user([document, text("Read.")])]))[0] == 200
        assert engine.generations[-1].json["messages"] == [user(f"{words}\n\nRead.")]
    assert (await ask(proxy, path, [user([part(path, "text/csv;charset=unheard-of", b"\xfc")])]))[0] == 400


@pytest.mark.parametrize(
    ("config", "text_only"),
    [
        ({"architectures": ["Qwen2ForCausalLM"], "quantization_config": {}}, True),
        ({"architectures": ["Phi3VForCausalLM"], "img_processor": {}}, False),
        ({"architectures": ["KimiK25ForConditionalGeneration"]}, False),
        ({"model_type": "qwen2"}, False),
    ],
)
async def test_the_model_files_tell(start_proxy, engine, tmp_path, config, text_only):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert read_model_files(tmp_path).text_only == text_only
    engine.says("Fine.")
    await ask(await start_proxy(model_dir=tmp_path), CHAT, [user([PICTURE]), SAID, user("More.")])
    assert ("image_url" not in json.dumps(engine.generations[0].json)) == text_only
