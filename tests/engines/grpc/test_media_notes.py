"""Media that a gRPC engine's model cannot take reaches its prompt as a note."""

import pytest

from tests.apis.asking import user
from tests.apis.test_media import CHAT, SAID, ask, every_api, part, read
from tests.engines.grpc.asking import only
from tests.engines.grpc.servers import Trtllm
from tests.prompts.models import kimi_model, plain_image


def prompt_text(asked):
    """The prompt without its special tokens. Every other token is a byte."""
    return bytes(token for token in asked.prompt if token < 256).decode()


def note(media_type):
    return f"[{media_type} omitted: this model cannot read it]"


@every_api
async def test_a_text_only_model_gets_notes_and_the_prefix_holds(engine, proxy, path):
    pdf, image = part(path, "application/pdf"), part(path, "image/png")
    history = [user([pdf]), SAID, user("Go."), *read(path, [image])]
    assert (await ask(proxy, path, history))[0] == 200
    assert (await ask(proxy, path, [*history, SAID, user("More.")]))[0] == 200
    first, second = engine.asked
    for media_type in ("application/pdf", "image/png"):
        assert prompt_text(first).count(note(media_type)) == 1
    assert second.prompt[: len(first.prompt)] == first.prompt


@only(Trtllm)
@every_api
@pytest.mark.parametrize("media_type", ["image/png", "application/pdf"])
async def test_the_newest_user_message_is_refused(engine, proxy, path, media_type):
    status, body = await ask(proxy, path, [user([part(path, media_type)])])
    assert (status, media_type in body, "[0].content[0]" in body) == (400, True, True)
    assert not engine.asked


@only(Trtllm)
async def test_a_vision_model_keeps_its_images_beside_the_notes(engine, start_proxy, tmp_path):
    folder = kimi_model(tmp_path, special=["[BOS]", "[EOS]"], pieces=())
    proxy = await start_proxy(profile="kimi-k2.5", model_dir=folder, recover=())
    image = plain_image(30, 20)
    audio = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    media = [part(CHAT, "image/png", image), part(CHAT, "application/pdf"), audio]
    assert (await ask(proxy, CHAT, [user(media), SAID, user("More.")]))[0] == 200
    (asked,) = engine.asked
    assert list(asked.raw.multimodal_input.image_data) == [image]
    noted = [note(kind) in prompt_text(asked) for kind in ("image/png", "application/pdf", "audio/wav")]
    assert noted == [False, True, True]
