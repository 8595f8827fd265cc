"""Checks for settings that hold an address. Each returns the one spelling that the rest of the code sees."""

import re
from urllib.parse import urlsplit

# People paste the base URL of their OpenAI client, or the URL of their last curl.
_API_SUFFIX = re.compile(r"(/+v1(/chat/completions|/completions|/models)?)?/*$")
_HOST_AND_PORT = re.compile(r"(?:(\[[0-9A-Za-z:.%]+\]|[\w.-]*):)?([0-9]{1,5})")
_HIGHEST_PORT = 65535


def engine_url(text: str) -> str:
    # Checked first, so that no later message can quote a password.
    if re.search(r"[@?#\s]", text):
        raise ValueError("must be a base URL with no user, password, query or space")
    if "://" not in text:
        raise ValueError(f"{text!r} has no scheme; did you mean http://{text}?")
    try:
        url = urlsplit(text)
        port = url.port
    except ValueError:
        raise ValueError(f"{text!r} has an invalid host or port") from None
    if url.scheme not in ("http", "https", "grpc", "grpcs"):
        raise ValueError(f"{url.scheme}:// is not supported; use http://, https://, grpc:// or grpcs://")
    is_grpc, path = url.scheme.startswith("grpc"), _API_SUFFIX.sub("", url.path, count=1)
    if not url.hostname or port == 0 or (is_grpc and port is None):
        raise ValueError(f"{text!r} needs a host and a port, as in {url.scheme}://127.0.0.1:30000")
    if is_grpc and path:
        raise ValueError(f"{text!r} has a path, which gRPC does not take")
    return f"{url.scheme}://{url.netloc}{path}"


def host_and_port(text: str) -> str:
    """A bare port stays on loopback; `:PORT` means every interface, as it does to most servers."""
    match = _HOST_AND_PORT.fullmatch(text)
    if not match or int(match[2]) > _HIGHEST_PORT:
        raise ValueError(f"{text!r} is not HOST:PORT, as in 0.0.0.0:8000 or [::1]:8000")
    host = "127.0.0.1" if match[1] is None else match[1] or "0.0.0.0"
    return f"{host}:{int(match[2])}"


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def route_path(text: str) -> str:
    if not re.fullmatch(r"/?[^\s?#*:/][^\s?#*:]*", text):
        raise ValueError(f"{text!r} is not the path of one route, such as /flush_cache")
    return "/" + text.strip("/")
