"""Who may ask, and which key the engine gets."""

import hashlib
import hmac

from aiohttp import web

from proxy.config import Config
from proxy.config.credentials import Keys
from proxy.server import paths
from proxy.wire.errors import ApiError
from proxy.wire.secrets import KeyMask


class Access:
    def __init__(self, config: Config, keys: Keys) -> None:
        self.keys = keys
        self.engine_key = next(iter(keys["upstream_api_key"]), None)
        self.mask = KeyMask([self.engine_key]) if self.engine_key else None
        self._digests = set(map(_digest, keys["api_key"]))
        self._admin_digests = set(map(_digest, keys["admin_api_key"]))
        self._admin_routes = set(map(paths.canonical, config.forward_route)) if self._admin_digests else set()

    def check(self, request: web.BaseRequest, path: str = "") -> None:
        """`path` is canonical."""
        if path in self._admin_routes:
            if not self._knows(request, self._admin_digests):
                raise ApiError(401, "This route needs the admin key.", code="invalid_api_key")
        elif self._digests and not self._knows(request, self._digests):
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

    def keys_of(self, request: web.BaseRequest) -> list[str]:
        """Every key that the engine may have been sent, and so may quote."""
        headers = request.headers
        token = headers.get("Authorization", "").rpartition(" ")[2]
        return [key for key in (self.engine_key, token, headers.get("X-Api-Key")) if key]

    def _knows(self, request: web.BaseRequest, known_digests: set[bytes]) -> bool:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        offered = [token.strip() if scheme.lower() == "bearer" else "", request.headers.get("X-Api-Key", "")]
        # Digests have one length, and every pair is compared: the time taken says nothing about any key.
        digests = [_digest(key) for key in offered]
        return sum(hmac.compare_digest(given, known) for given in digests for known in known_digests) > 0


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()
