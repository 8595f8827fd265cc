"""The bytes in a `data:` URL."""

import binascii
from urllib.parse import unquote_to_bytes

from proxy.wire.errors import ApiError

_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_LONGEST_HEADER = 1024


def is_data_url(url: str) -> bool:
    return url[:5].lower() == "data:"


def read_data_url(url: str, max_bytes: int) -> bytes:
    """Raises ApiError. The declared media type is ignored: clients often get it wrong."""
    comma = url.find(",", 0, _LONGEST_HEADER)
    if comma < 0 or not url.isascii():
        raise bad_image("An image's data: URL must look like data:image/png;base64,DATA.")
    payload = url[comma + 1 :]
    data = unquote_to_bytes(payload) if "%" in payload else payload.encode()
    if url[:comma].lower().endswith(";base64"):
        digits = data.translate(_URL_SAFE, b" \t\r\n").rstrip(b"=")
        check_size(len(digits) * 3 // 4, max_bytes)
        try:
            return binascii.a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True)
        except binascii.Error:
            raise bad_image("An image's data: URL is not valid base64.") from None
    check_size(len(data), max_bytes)
    return data


def check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise bad_image(f"An image has {size} bytes, and --max-image-bytes allows {max_bytes}.")


def bad_image(message: str) -> ApiError:
    return ApiError(400, message, param="messages", code="invalid_image")
