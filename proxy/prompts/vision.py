"""Kimi's images in a prompt. Pillow and numpy are imported with the first image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from proxy.catalog.model_files import read_object
from proxy.config import Config
from proxy.prompts.base import ImageForm, ImageTensors, Prompt, Tokenizer
from proxy.prompts.conversation import bad_image, check_size
from proxy.prompts.patch_grid import PatchSettings, read_patch_settings
from proxy.wire.errors import ApiError

_PLACEHOLDER = "<|media_pad|>"
_LARGEST_IMAGES_PER_REQUEST = 16  # a small file can hold many pixels, and each must be decoded


@dataclass(frozen=True)
class Vision:
    placeholder_id: int
    settings: PatchSettings
    max_bytes: int
    max_pixels: int

    def measure(self, files: Sequence[bytes]) -> list[tuple[int, int]]:
        """Each image's width and height, from its header. Raises ApiError for one beyond the limits."""
        from proxy.prompts.images import image_size

        for data in files:
            check_size(len(data), self.max_bytes)
        sizes = [image_size(data, self.max_pixels) for data in files]
        limit = self.max_pixels * _LARGEST_IMAGES_PER_REQUEST
        if sum(width * height for width, height in sizes) > limit:
            raise bad_image(f"The images have more than {limit} pixels together.")
        return sizes

    def attach(self, prompt: Prompt, files: Sequence[bytes], form: ImageForm) -> Prompt:
        if (found := prompt.ids.count(self.placeholder_id)) != len(files):
            raise bad_image(
                f"The prompt has {found} image placeholders for {len(files)} images: either a message spells "
                f"out {_PLACEHOLDER}, or the chat template does not print an image."
            )
        if form == "files":
            from proxy.prompts.images import check_image

            for data in files:
                check_image(data)
            return replace(prompt, image_files=list(files))
        try:
            from proxy.prompts.patches import image_patches
        except ImportError:
            message = "Images for this engine need numpy: install tokenmend with its `vision` extra."
            raise ApiError(400, message, code="unsupported_media") from None
        pixel_values, grids, lengths = image_patches(files, self.settings)
        ids, ranges = self._widen(prompt.ids, lengths)
        tensors = ImageTensors(pixel_values, {"grid_thws": grids}, self.placeholder_id, ranges)
        return replace(prompt, ids=ids, image_tensors=tensors)

    def _widen(self, ids: list[int], lengths: list[int]) -> tuple[list[int], list[tuple[int, int]]]:
        widened: list[int] = []
        ranges = []
        start = 0
        for length in lengths:
            placeholder = ids.index(self.placeholder_id, start)
            widened += ids[start:placeholder]
            ranges.append((len(widened), length))
            widened += [self.placeholder_id] * length
            start = placeholder + 1
        return widened + ids[start:], ranges


def read_vision(folder: Path, tokenizer: Tokenizer, config: Config) -> Vision | None:
    """None for a tokenizer without the placeholder. Raises ValueError."""
    placeholder_id = tokenizer.token_id(_PLACEHOLDER)
    if placeholder_id is None:
        return None
    path = folder / "preprocessor_config.json"
    document = read_object(path)
    try:
        settings = read_patch_settings(document.get("media_proc_cfg", document))
    except (AttributeError, TypeError, ValueError):
        raise ValueError(
            f"{path}: media_proc_cfg must hold positive sizes, and three means and stds"
        ) from None
    return Vision(placeholder_id, settings, config.max_image_bytes, config.max_image_pixels)
