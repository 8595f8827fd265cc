"""One model's prompts: its format turns a conversation into ids, and its images take their places."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from proxy.prompts.base import ImageForm, Prompt, Tokenizer
from proxy.prompts.codec import well_formed
from proxy.prompts.conversation import Conversation, image_parts, read_conversation
from proxy.prompts.vision import Vision
from proxy.request.turn import Turn
from proxy.wire.errors import ApiError, bad_field
from proxy.wire.jsonio import JsonObject

Format = Callable[[Conversation], Prompt]


class ModelPrompter:
    def __init__(
        self, tokenizer: Tokenizer, prompt_format: Format, vision: Vision | None, marks_spelled: bool
    ) -> None:
        self.tokenizer = tokenizer
        self.marks_spelled = marks_spelled
        self.takes_images = vision is not None
        self._format = prompt_format
        self._vision = vision

    def image_urls(self, body: JsonObject) -> list[str]:
        images = list(image_parts(body["messages"]))
        if images and self._vision is None:
            raise bad_field(images[0][0], "is an image, and over gRPC only Kimi's vision models take images")
        return [url for _, url in images]

    def render(self, body: JsonObject, turn: Turn, images: Sequence[bytes], form: ImageForm) -> Prompt:
        if len(self.image_urls(body)) != len(images):
            raise ValueError("`images` must hold one file for each of image_urls(body)")
        try:
            conversation = read_conversation(body, turn)
            render = self._resumed if turn.resumes else self._format
            if not (images and self._vision):
                return render(conversation)
            conversation.image_sizes = self._vision.measure(images)
            return self._vision.attach(render(conversation), images, form)
        except RecursionError:
            raise ApiError(400, "The request is nested too deeply.", code="invalid_value") from None

    def _resumed(self, conversation: Conversation) -> Prompt:
        """The earlier attempt's prompt, and then its text. A template would drop the reasoning."""
        *history, begun = conversation.messages
        prompt = self._format(replace(conversation, messages=history, opens_reply=True, continues=False))
        family = conversation.turn.family
        is_open = family.reasoning is not None and prompt.tail.rstrip().endswith(family.reasoning.open)
        text = well_formed(family.written(begun.get("reasoning_content") or "", begun["content"], is_open))
        return replace(prompt, ids=prompt.ids + self.tokenizer.encode(text), tail=prompt.tail + text)
