"""Run by SGLang's own Python: answers the pickled cases in one file with its code, into another."""

import io
import pickle
import sys
from pathlib import Path

from PIL import Image
from sglang.srt.entrypoints.openai import encoding_dsv32
from sglang.srt.multimodal import kimi_k3_image_processing as k3
from sglang.srt.multimodal.processors import kimi_k25
from sglang.srt.utils.common import smart_to_rgb


def deepseek(messages, thinking):
    return encoding_dsv32.encode_messages(messages, "thinking" if thinking else "chat")


def grid(width, height, settings):
    sizes = ("patch_size", "merge_kernel_size", "in_patch_limit", "patch_limit_on_one_side")
    return kimi_k25.navit_resize_config(width, height, *(settings[size] for size in sizes))


def patches(data, settings):
    """SGLang's GPU path, on the CPU."""
    image, background = Image.open(io.BytesIO(data)), settings.get("transparent_bg_config")
    image = image if background else smart_to_rgb(image)
    pixel_values, grids = kimi_k25._gpu_preprocess_images(
        [image],
        [grid(*image.size, settings)],
        *k3.normalization_tensors(settings["image_mean"], settings["image_std"], "cpu"),
        settings["patch_size"],
        to_chw=k3.to_chw_uint8,
        post_resize=lambda pixels: k3.fill_transparent_bg(pixels, background),
    )
    return pixel_values.flatten().numpy().tobytes(), grids.tolist()


if __name__ == "__main__":
    cases, answers = map(Path, sys.argv[1:])
    answered = {
        name: [globals()[name](*case) for case in listed]
        for name, listed in pickle.loads(cases.read_bytes()).items()
    }
    answers.write_bytes(pickle.dumps(answered))
