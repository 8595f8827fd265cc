"""The routes whose POST requests the proxy reads, and the API that each speaks."""

from proxy.apis.base import Api
from proxy.apis.chat import CHAT, COMPLETIONS
from proxy.apis.messages import COUNT_TOKENS, MESSAGES
from proxy.apis.responses import INPUT_TOKENS, RESPONSES

APIS: dict[str, Api] = {
    "/v1/chat/completions": CHAT,
    "/v1/completions": COMPLETIONS,
    "/v1/messages": MESSAGES,
    "/v1/messages/count_tokens": COUNT_TOKENS,
    "/v1/responses": RESPONSES,
    "/v1/responses/input_tokens": INPUT_TOKENS,
}
