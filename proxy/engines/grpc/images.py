"""The bytes behind a request's image URLs. Only hosts that the operator lists are ever contacted."""

import asyncio
import ssl
from collections.abc import Sequence
from functools import cache

import aiohttp
from yarl import URL

from proxy.config import Config
from proxy.prompts.conversation import bad_image, is_data_url, read_data_url

_FETCH_SECS = 30.0  # for all of a request's images
_MOST_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)

# `serve` imports aiohttp without the certificates for its default context.
_tls = cache(ssl.create_default_context)


async def load_images(urls: Sequence[str], config: Config) -> list[bytes]:
    """Raises ApiError. Together, the images may be as large as a request body."""
    images: list[bytes] = []
    room = config.max_body_bytes
    try:
        async with asyncio.timeout(_FETCH_SECS):
            for url in urls:
                if is_data_url(url):
                    images.append(await asyncio.to_thread(read_data_url, url, config.max_image_bytes))
                else:
                    images.append(await _fetch(url, config))
                if (room := room - len(images[-1])) < 0:
                    raise bad_image(f"The images are larger than {config.max_body_bytes} bytes in all.")
    except TimeoutError:
        raise bad_image(f"The images did not arrive within {_FETCH_SECS:.0f} seconds.") from None
    return images


async def _fetch(address: str, config: Config) -> bytes:
    try:
        url = URL(address)
        connector = aiohttp.TCPConnector(ssl=await asyncio.to_thread(_tls))
        async with aiohttp.ClientSession(
            connector=connector, auto_decompress=False, skip_auto_headers=["Accept-Encoding"]
        ) as http:
            for _ in range(_MOST_REDIRECTS + 1):
                _check_host(url, config)
                async with http.get(url, allow_redirects=False) as response:
                    if response.status not in _REDIRECTS or "Location" not in response.headers:
                        return await _read(response, config)
                    url = url.join(URL(response.headers["Location"]))
    except ValueError:
        raise bad_image("An image's URL is not valid.") from None
    except aiohttp.ClientError:
        raise bad_image("An image could not be fetched from its host.") from None
    raise bad_image(f"An image's URL redirects more than {_MOST_REDIRECTS} times.")


def _check_host(url: URL, config: Config) -> None:
    if url.scheme not in ("http", "https"):
        raise bad_image("An image's URL must start with data:, https: or http:.")
    host = (url.raw_host or "").lower()
    bracketed = f"[{host}]" if ":" in host else host
    if {host, bracketed, f"{bracketed}:{url.port}"}.isdisjoint(name.lower() for name in config.image_host):
        raise bad_image(
            "An image's host is not allowed. Send a data: URL, or have an operator list it with --image-host."
        )


async def _read(response: aiohttp.ClientResponse, config: Config) -> bytes:
    if response.status != 200:
        raise bad_image(f"An image's host answered {response.status}.")
    image = bytearray()
    async for data in response.content.iter_any():
        image += data
        if len(image) > config.max_image_bytes:
            raise bad_image(f"An image is larger than {config.max_image_bytes} bytes (--max-image-bytes).")
    return bytes(image)
