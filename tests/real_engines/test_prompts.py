"""Prompts and image tensors beside those of the code in SGLang's package. No server is involved."""

import os
import pickle
import random
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from proxy.prompts.patch_grid import read_patch_settings
from tests.prompts import samples
from tests.prompts.models import (
    DEEPSEEK,
    KIMI_K2,
    KIMI_K3,
    Model,
    byte_model,
    image_file,
    image_part,
    kimi_model,
    system,
    user,
    write_json,
)

pytestmark = pytest.mark.skipif(
    os.environ.get("ENGINE_URL", "").startswith("http"), reason="the gRPC half installs this SGLang"
)

K25 = {
    "patch_size": 14,
    "merge_kernel_size": 2,
    "in_patch_limit": 16384,
    "patch_limit_on_one_side": 512,
    "image_mean": [0.5, 0.4, 0.3],
    "image_std": [0.5, 0.25, 0.5],
}
SHRINKING = K25 | {"in_patch_limit": 64}
BOARD = {"pattern": "chessboard", "chessboard_square_size": 8, "chessboard_gray_value": 180}
K3 = K25 | {"transparent_bg_config": BOARD}

RNG = random.Random(0)
CHATS = [
    (samples.conversation(RNG), RNG.choice([[], samples.tools(RNG)]), RNG.random() < 0.5) for _ in range(300)
]
SIZES = [(int(2 ** RNG.uniform(0, 14)), int(2 ** RNG.uniform(0, 14))) for _ in range(3000)]


def picture(width, height, mode, kind="PNG", brightest=256, **options):
    coarse = np.random.default_rng(width).integers(0, brightest, (5, 7, 4), np.uint8)
    coarse[..., 3] = np.linspace(0, 255, 7)
    bands = [
        band.resize((width, height), Image.Resampling.BILINEAR) for band in Image.fromarray(coarse).split()
    ]
    return image_file(Image.merge("RGBA", bands).convert(mode), kind, **options)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 8
    return picture(90, 40, "RGB", "JPEG", exif=exif)


# Each with the most that a pixel may differ, of 255. SGLang resizes in floating point, and Pillow does not.
IMAGES = {
    "padded": (picture(101, 59, "RGB"), K25, 0),
    "one pixel": (picture(1, 1, "RGB"), K25, 0),
    "grey": (picture(64, 64, "L", "JPEG"), K25, 0),
    "palette": (picture(64, 33, "P", "GIF"), K25, 0),
    "turned": (turned(), K25, 0),
    "transparent": (picture(77, 50, "RGBA"), K25, 0),
    "transparent and dark": (picture(78, 50, "RGBA", brightest=90), K25, 0),
    "shrunk": (picture(640, 333, "RGB"), SHRINKING, 2),
    "a photo's size": (picture(4000, 3000, "RGB", "JPEG"), K25, 2),
    "on a chessboard": (picture(77, 50, "RGBA"), K3, 1),
}


def with_tools(messages, tools):
    """As SGLang's server hands them to the encoder."""
    first, *rest = messages if messages[0]["role"] == "system" else [system(""), *messages]
    return [first | {"tools": tools}, *rest]


@pytest.fixture(scope="module")
def sglang(tmp_path_factory):
    engines = (
        Path(os.environ["MODEL_DIR"], "model.safetensors").resolve().parents[1]
    )  # the folder holds links
    folder = tmp_path_factory.mktemp("sglang")
    cases = {
        "deepseek": [(with_tools(messages, tools), thinking) for messages, tools, thinking in CHATS],
        "grid": [(*size, K25) for size in SIZES],
        "patches": [(data, settings) for data, settings, _ in IMAGES.values()],
    }
    (folder / "cases").write_bytes(pickle.dumps(cases))
    python, script = engines / "sglang-0.5.23/bin/python", Path(__file__).with_name("prompts_by_sglang.py")
    subprocess.run([python, script, folder / "cases", folder / "answers"], check=True)
    return pickle.loads((folder / "answers").read_bytes())


def as_sglang_spaces_it(prompt):
    """Its copy of the tool instructions has lost the blank lines of DeepSeek's."""
    return re.sub(
        r"(?s)## Tools.*?<functions>", lambda found: found[0].replace("\n\n", "\n"), prompt, count=1
    )


def test_deepseek_prompts(sglang, tmp_path):
    model = Model(byte_model(tmp_path, None, DEEPSEEK), "deepseek-v3.2")
    for (messages, tools, thinking), expected in zip(CHATS, sglang["deepseek"], strict=True):
        assert as_sglang_spaces_it(model.text(*messages, tools=tools, thinking=thinking)) == expected


def test_image_sizes_and_token_counts(sglang):
    settings = read_patch_settings(K25)
    for size, expected in zip(SIZES, sglang["grid"], strict=True):
        grid = settings.grid(*size)
        assert (grid.width, grid.height) == (expected["new_width"], expected["new_height"])
        assert settings.tokens(grid) == expected["num_tokens"]


@pytest.mark.parametrize("name", IMAGES)
def test_image_tensors(sglang, tmp_path, name):
    data, settings, tolerance = IMAGES[name]
    pixels, grids = sglang["patches"][list(IMAGES).index(name)]
    special, profile = (KIMI_K3, "kimi-k3") if settings is K3 else (KIMI_K2, "kimi-k2.5")
    write_json(kimi_model(tmp_path, special), "preprocessor_config.json", {"media_proc_cfg": settings})
    tensors = Model(tmp_path, profile).prompt(user([image_part(data)]), form="tensors").image_tensors
    assert np.frombuffer(tensors.extras["grid_thws"].data, "int64").tolist() == grids[0]
    ours, theirs = (np.frombuffer(values, "float32") for values in (tensors.pixel_values.data, pixels))
    levels = abs(ours - theirs).reshape(-1, 3, 14 * 14).max(axis=(0, 2)) * 255 * settings["image_std"]
    assert levels.max() < tolerance + 0.01
