"""The routes whose POST requests the proxy reads, and the API that each speaks."""

from proxy.apis.base import Api
from proxy.apis.chat import CHAT, COMPLETIONS

APIS: dict[str, Api] = {"/v1/chat/completions": CHAT, "/v1/completions": COMPLETIONS}
