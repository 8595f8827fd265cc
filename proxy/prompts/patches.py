"""Images as the tensors that SGLang's own processor would hand to Kimi's vision tower."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from proxy.prompts.base import Tensor
from proxy.prompts.conversation import bad_image
from proxy.prompts.images import opened
from proxy.prompts.patch_grid import Chessboard, Grid, PatchSettings

_MAX_TENSOR_BYTES = 256 << 20  # SGLang takes no larger message
_FLOAT = np.dtype("<f4")
_EDGE_SAMPLES = 20


def image_patches(files: Sequence[bytes], settings: PatchSettings) -> tuple[Tensor, Tensor, list[int]]:
    """pixel_values, grid_thws, and how many tokens each image takes."""
    side = settings.patch
    grids: list[Grid] = []
    blocks = []
    patches = 0
    for data in files:
        with opened(data) as image:
            if settings.chessboard is None:
                ImageOps.exif_transpose(image, in_place=True)
            grids.append(grid := settings.grid(*image.size))
            patches += grid.rows * grid.columns
            if patches * 3 * side**2 * _FLOAT.itemsize > _MAX_TENSOR_BYTES:
                raise bad_image(
                    f"As tensors, the images take more than {_MAX_TENSOR_BYTES >> 20} MiB: "
                    "send fewer or smaller ones."
                )
            pixels = _resized(image, grid, settings.chessboard)
        blocks.append(_normalized_patches(pixels, grid, settings).data)
    shapes = np.array([(1, grid.rows, grid.columns) for grid in grids], "<i8")
    return (
        Tensor(b"".join(blocks), (patches, 3, side, side), _FLOAT.name),
        Tensor(shapes.tobytes(), shapes.shape, shapes.dtype.name),
        [settings.tokens(grid) for grid in grids],
    )


def _resized(image: Image.Image, grid: Grid, chessboard: Chessboard | None) -> NDArray[np.uint8]:
    """Rows of RGB pixels. Kimi K3 fills in transparency after it resizes; SGLang does so for K2.5 before."""
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if image.mode == "RGBA" and chessboard is None:
        image = _laid_on(Image.new("L", image.size, _contrasting_grey(image)), image)
    image = image.resize((grid.width, grid.height), Image.Resampling.BICUBIC)
    if image.mode == "RGBA" and chessboard:
        rows, columns = (np.arange(side) // chessboard.square % 2 == 0 for side in (grid.height, grid.width))
        greys = np.where(rows[:, None] == columns, np.uint8(chessboard.first), np.uint8(chessboard.second))
        image = _laid_on(Image.fromarray(greys), image)
    return np.asarray(image)


def _laid_on(background: Image.Image, image: Image.Image) -> Image.Image:
    flat = background.convert("RGB")
    flat.paste(image, mask=image)
    return flat


def _contrasting_grey(image: Image.Image) -> int:
    """Dark behind an image with light edges, light behind one with dark edges, white if they are clear."""
    width, height = image.size
    across = [(0, y, width, y + 1) for y in (0, height - 1)]
    down = [(x, 0, x + 1, height) for x in (0, width - 1)]
    edges = [np.asarray(image.crop(box)).reshape(-1, 4) for box in across + down]
    samples = np.concatenate([edge[:: max(1, len(edge) // _EDGE_SAMPLES)] for edge in edges])
    solid = samples[samples[:, 3] > 128, :3]
    if not solid.size:
        return 255
    return 32 if solid.mean() > 128 else 240


def _normalized_patches(
    pixels: NDArray[np.uint8], grid: Grid, settings: PatchSettings
) -> NDArray[np.float32]:
    side = settings.patch
    padded = np.zeros((grid.rows * side, grid.columns * side, 3), np.uint8)
    padded[: grid.height, : grid.width] = pixels
    by_patch = padded.reshape(grid.rows, side, grid.columns, side, 3).transpose(0, 2, 4, 1, 3)
    values: NDArray[np.float32] = np.ascontiguousarray(by_patch, _FLOAT)
    mean, std = (np.array(numbers).reshape(3, 1, 1) for numbers in (settings.mean, settings.std))
    values *= (1 / (255 * std)).astype(_FLOAT)
    values -= (mean / std).astype(_FLOAT)
    return values
