"""Reasoning as `encrypted_content`, for clients that replay nothing else. It is encoded, not encrypted."""

import base64

_VERSION = "tokenmend.1."


def seal(reasoning: str) -> str:
    return _VERSION + base64.b64encode(reasoning.encode(errors="surrogatepass")).decode()


def unseal(content: str) -> str:
    """Empty for another server's content."""
    if not content.startswith(_VERSION):
        return ""
    try:
        return base64.b64decode(content.removeprefix(_VERSION)).decode(errors="surrogatepass")
    except ValueError:
        return ""
