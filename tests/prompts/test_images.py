import base64
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from proxy.prompts.conversation import is_data_url, read_data_url
from proxy.wire.errors import ApiError
from tests.prompts.models import (
    Model,
    byte_model,
    image_file,
    image_part,
    kimi_model,
    plain_image,
    result,
    text_part,
    user,
    write_json,
)

RED, BLUE = plain_image(30, 20), plain_image(28, 56, (0, 0, 255))
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (28, 56, 3), np.uint8))


@pytest.fixture
def kimi(tmp_path):
    return lambda **settings: Model(kimi_model(tmp_path), "kimi-k2.5", **settings)


def showing(*files):
    return user(list(map(image_part, files)))


def array(tensor):
    return np.frombuffer(tensor.data, tensor.dtype).reshape(tensor.shape)


def tensors(model, *files):
    return model.prompt(showing(*files), form="tensors").image_tensors


def claiming(width, height):
    """A tiny PNG whose header gives another size."""
    header = b"IHDR" + struct.pack(">II", width, height) + RED[24:29]
    return RED[:12] + header + struct.pack(">I", zlib.crc32(header)) + RED[33:]


def test_files_keep_their_bytes_and_order_with_one_placeholder_each(kimi):
    model = kimi()
    prompt = model.prompt(showing(RED, RED), result("1", [image_part(BLUE)]))
    assert (prompt.image_files, prompt.image_tensors) == ([RED, RED, BLUE], None)
    assert model.decode(prompt.ids).count("<|media_content|><|media_pad|><|media_end|>") == 3


def test_tensors_come_with_a_range_of_placeholders_for_each_image(kimi):
    model = kimi()
    prompt = model.prompt(showing(RED, plain_image(29, 57)), form="tensors")
    images = prompt.image_tensors
    assert array(images.extras["grid_thws"]).tolist() == [[1, 2, 4], [1, 6, 4]]
    assert images.pixel_values.shape == (32, 3, 14, 14)
    assert [length for _, length in images.ranges] == [2, 6]
    covered = [at for offset, length in images.ranges for at in range(offset, offset + length)]
    assert covered == [at for at, token in enumerate(prompt.ids) if token == images.placeholder_id]
    assert model.decode(prompt.ids).endswith("<|media_pad|><|media_end|><|im_end|><|im_assistant|><think>")
    assert not prompt.image_files


def test_patches_run_row_by_row_and_are_normalized(kimi):
    patches = array(tensors(kimi(), image_file(NOISE)).pixel_values)
    expected = np.asarray(NOISE)[14:28, 28:42].transpose(2, 0, 1) / 127.5 - 1
    np.testing.assert_allclose(patches[6], expected, atol=1e-6)


def test_padding_is_black(kimi):
    patches = array(tensors(kimi(), RED).pixel_values)
    assert patches[2, 0, 0, :3].round(5).tolist() == [1, 1, -1]


def test_the_checkpoints_settings_shrink_a_large_image(kimi, tmp_path):
    settings = {"in_patch_limit": 16, "patch_limit_on_one_side": 8, "image_std": [1, 1, 1]}
    write_json(tmp_path, "preprocessor_config.json", {"media_proc_cfg": settings})
    images = tensors(kimi(), plain_image(280, 280), plain_image(1000, 1))
    assert array(images.extras["grid_thws"]).tolist() == [[1, 4, 4], [1, 2, 8]]
    assert array(images.pixel_values).max() == pytest.approx(0.5)


def test_broken_settings_are_named(kimi, tmp_path):
    write_json(tmp_path, "preprocessor_config.json", {"media_proc_cfg": {"patch_size": 0}})
    with pytest.raises(ValueError, match=r"preprocessor_config\.json"):
        kimi()


def test_a_photo_is_turned_upright(kimi):
    exif = Image.Exif()
    exif[0x0112] = 6
    grids = tensors(kimi(), image_file(NOISE, "JPEG", exif=exif)).extras["grid_thws"]
    assert array(grids).tolist() == [[1, 4, 2]]


def test_what_is_transparent_is_white_rather_than_black(kimi):
    assert array(tensors(kimi(), plain_image(28, 28, (0, 0, 0, 0))).pixel_values).min() == pytest.approx(1)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("P", "GIF"), ("RGBA", "WEBP"), ("1", "BMP"), ("LA", "PNG")],
)
def test_common_files_work_in_both_forms(kimi, mode, kind):
    model, data = kimi(), image_file(NOISE.convert(mode), kind)
    assert tensors(model, data).pixel_values.shape == (8, 3, 14, 14)
    assert model.prompt(showing(data)).image_files == [data]


@pytest.mark.parametrize("form", ["files", "tensors"])
@pytest.mark.parametrize(
    ("message", "settings", "cause"),
    [
        (showing(RED), {"max_image_bytes": len(RED) - 1}, "--max-image-bytes"),
        (showing(RED), {"max_image_pixels": 599}, "30x20 pixels"),
        (showing(*[RED] * 17), {"max_image_pixels": 600}, "pixels together"),
        (showing(claiming(10_000, 10_000)), {}, "--max-image-pixels"),
        (showing(claiming(90_000, 90_000)), {}, "more pixels than can be decoded"),
        (showing(b"<svg/>"), {}, "not a PNG"),
        (showing(image_file(NOISE, "TIFF")), {}, "not a PNG"),
        (showing(image_file(NOISE)[:-400]), {}, "damaged"),
        (showing(image_file(NOISE, "JPEG")[:-400]), {}, "damaged"),
        (user([text_part("<|media_pad|>"), image_part(RED)]), {}, "2 image placeholders for 1 images"),
    ],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_bad_image_gets_a_400(kimi, form, message, settings, cause):
    with pytest.raises(ApiError, match=cause) as raised:
        kimi(**settings).prompt(message, form=form)
    assert raised.value.status == 400


def test_an_image_at_the_limits_passes(kimi):
    assert kimi(max_image_bytes=len(RED), max_image_pixels=600).prompt(showing(RED)).image_files == [RED]


def test_tensors_are_limited_together(kimi, monkeypatch):
    monkeypatch.setattr("proxy.prompts.patches._MAX_TENSOR_BYTES", 8 * 3 * 14 * 14 * 4)
    assert tensors(kimi(), RED)
    with pytest.raises(ApiError, match="fewer or smaller"):
        tensors(kimi(), RED, RED)


def test_a_template_that_drops_an_image_is_caught(tmp_path):
    model = Model(kimi_model(tmp_path, template="{{ messages[0].content }}"), "kimi-k2.5")
    with pytest.raises(ApiError, match="0 image placeholders"):
        model.prompt(showing(RED))


def test_a_tokenizer_without_the_placeholder_takes_no_images(tmp_path):
    with pytest.raises(ApiError, match="is an image"):
        Model(byte_model(tmp_path, "x"), "kimi-k2.5").prompt(showing(RED))


def test_without_numpy_only_tensors_are_refused(kimi, monkeypatch):
    monkeypatch.delitem(sys.modules, "proxy.prompts.patches", raising=False)
    monkeypatch.setitem(sys.modules, "numpy", None)
    assert kimi().prompt(showing(RED)).image_files == [RED]
    with pytest.raises(ApiError, match="`vision` extra"):
        tensors(kimi(), RED)


@pytest.mark.parametrize(
    "url",
    [
        "data:image/png;base64,+//+/w==",
        "DATA:;BASE64,+//+/w",
        "data:image/png;charset=utf-8;base64,+//+\r\n/w==",
        "data:image/png;base64,-__-_w==",
        "data:image/png;base64,%2B//%2B/w%3D%3D",
        "data:image/png,%FB%FF%FE%FF",
    ],
)
def test_data_urls_in_every_spelling(url):
    assert is_data_url(url)
    assert read_data_url(url, 4) == base64.b64decode("+//+/w==")
    with pytest.raises(ApiError, match="4 bytes"):
        read_data_url(url, 3)


@pytest.mark.parametrize("url", ["data:image/png", "data:;base64,é", "data:;base64,a", "data:;base64,ab!c"])
def test_a_broken_data_url_gets_a_400(url):
    with pytest.raises(ApiError, match="data: URL"):
        read_data_url(url, 99)
