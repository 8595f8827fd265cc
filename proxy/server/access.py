"""Who may ask, and which key the engine gets."""

import hashlib
import hmac

from aiohttp import web

from proxy.config import Config
from proxy.config.credentials import client_keys, engine_key
from proxy.wire.errors import ApiError


class Access:
    def __init__(self, config: Config) -> None:
        self._digests = [_digest(key) for key in client_keys(config)]
        self.engine_key = engine_key(config)

    def check(self, request: web.BaseRequest) -> None:
        if self._digests and not self._knows(request):
            message = "The API key is missing or wrong. Send it as `Authorization: Bearer` or `x-api-key`."
            raise ApiError(401, message, code="invalid_api_key")

    def for_engine(self, request: web.BaseRequest) -> str | None:
        """The engine's Authorization header. Engines do not read Anthropic's x-api-key."""
        if self.engine_key:
            return f"Bearer {self.engine_key}"
        if authorization := request.headers.get("Authorization"):
            return authorization
        key = request.headers.get("X-Api-Key")
        return key and f"Bearer {key}"

    def _knows(self, request: web.BaseRequest) -> bool:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        offered = [token.strip() if scheme.lower() == "bearer" else "", request.headers.get("X-Api-Key", "")]
        # Digests have one length, and every pair is compared: the time taken says nothing about any key.
        digests = [_digest(key) for key in offered]
        return sum(hmac.compare_digest(given, known) for given in digests for known in self._digests) > 0


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()
