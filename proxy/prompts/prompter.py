"""One model's prompts: its format turns a conversation into ids, and its images take their places."""

from collections.abc import Sequence

from proxy.errors import ApiError, bad_field
from proxy.jsonio import JsonObject
from proxy.prompts.base import ImageForm, Prompt, Tokenizer
from proxy.prompts.conversation import image_parts, read_conversation
from proxy.prompts.templates import ChatTemplate
from proxy.turn import Turn


class ModelPrompter:
    marks_spelled = False

    def __init__(self, tokenizer: Tokenizer, templates: dict[str, ChatTemplate]) -> None:
        self.tokenizer = tokenizer
        self._templates = templates

    def image_urls(self, body: JsonObject) -> list[str]:
        for path, _ in image_parts(body["messages"]):
            raise bad_field(path, "is an image, which this model cannot be sent over gRPC")
        return []

    def render(self, body: JsonObject, turn: Turn, images: Sequence[bytes], form: ImageForm) -> Prompt:
        if "default" not in self._templates:
            raise ApiError(400, "This model has no chat template.")
        text = self._templates["default"].render(read_conversation(body, turn), {})
        return Prompt(self.tokenizer.encode(text), text[-256:])
