"""How large an image is by the time Kimi's vision tower sees it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from proxy.wire.jsonio import JsonObject


class Grid(NamedTuple):
    width: int  # in pixels, once resized and before it is padded
    height: int
    columns: int  # in patches
    rows: int


class Chessboard(NamedTuple):
    """What shows through a transparent image, in Kimi K3."""

    square: int
    first: int  # the grey of the top left square
    second: int


@dataclass(frozen=True)
class PatchSettings:
    patch: int  # a patch's side, in pixels
    merge: int  # a token's side, in patches
    most_patches: int
    most_patches_per_side: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    chessboard: Chessboard | None

    def grid(self, width: int, height: int) -> Grid:
        """Images only ever shrink, and are padded to whole tokens."""
        longest = self.most_patches_per_side * self.patch
        patches = max(1, width // self.patch) * max(1, height // self.patch)
        scale = min(1.0, math.sqrt(self.most_patches / patches), longest / width, longest / height)
        width, height = (min(max(1, int(side * scale)), longest) for side in (width, height))
        columns, rows = (math.ceil(side / (self.patch * self.merge)) * self.merge for side in (width, height))
        return Grid(width, height, columns, rows)

    def tokens(self, grid: Grid) -> int:
        return grid.columns * grid.rows // self.merge**2


def read_patch_settings(section: JsonObject) -> PatchSettings:
    """The defaults are Kimi K2.5's."""
    merge = section.get("merge_kernel_size", 2)
    sizes = [
        int(section.get("patch_size", 14)),
        int(merge[0] if isinstance(merge, list) and merge else merge),
        int(section.get("in_patch_limit", 16384)),
        int(section.get("patch_limit_on_one_side", 512)),
    ]
    mean, std = (tuple(map(float, section.get(key, [0.5] * 3))) for key in ("image_mean", "image_std"))
    if min(*sizes, *std) <= 0 or len(mean) != 3 or len(std) != 3:
        raise ValueError("out of range")
    patch, merge, most, most_per_side = sizes
    return PatchSettings(patch, merge, most, most_per_side, mean, std, _chessboard(section))


def _chessboard(section: JsonObject) -> Chessboard | None:
    background = section.get("transparent_bg_config")
    if not background:
        return None
    square = max(1, int(background.get("chessboard_square_size", 16)))
    if (pattern := background.get("pattern", "black")) != "chessboard":
        grey = {"white": 255, "gray": 128}.get(pattern, 0)
        return Chessboard(square, grey, grey)
    light = int(background.get("chessboard_white_value", 255))
    dark = int(background.get("chessboard_gray_value", 200))
    if background.get("chessboard_square_on_top_left", True):
        return Chessboard(square, light, dark)
    return Chessboard(square, dark, light)
