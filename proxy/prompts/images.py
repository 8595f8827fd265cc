"""Image files from clients, read by Pillow with the formats that the OpenAI API takes, and BMP."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image, UnidentifiedImageError

from proxy.prompts.conversation import bad_image
from proxy.wire.errors import ApiError

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")  # some of Pillow's others run outside programs

# Pillow warns of large images and odd metadata. A client must not be able to write to the log that way.
warnings.filterwarnings("ignore", module=r"PIL\.")


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """Pillow reads lazily, so a fault inside the block is the file's too."""
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            yield image
    except (ApiError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise bad_image("An image has more pixels than can be decoded.") from None
    except UnidentifiedImageError:
        raise bad_image("An image is not a PNG, JPEG, WebP, GIF or BMP file.") from None
    except Exception:  # each decoder has errors of its own
        raise bad_image("An image is damaged or cut short.") from None


def image_size(data: bytes, max_pixels: int) -> tuple[int, int]:
    with opened(data) as image:
        width, height = image.size
    if width * height > max_pixels:
        raise bad_image(f"An image has {width}x{height} pixels, and --max-image-pixels allows {max_pixels}.")
    return width, height


def check_image(data: bytes) -> None:
    """The engine would report a damaged file as its own failure."""
    with opened(data) as image:
        image.draft(None, (1, 1))  # a JPEG decodes at an eighth of its size
        image.load()
