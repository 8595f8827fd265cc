"""Put one question to every arm, and score the replies."""

from dataclasses import dataclass, replace

from aiohttp import ClientSession

from evaluation.bfcl import Bfcl, Question
from evaluation.recording import Recording
from evaluation.replies import Call, Reply, read_stream
from evaluation.scores import ENGINE, Score


class NoAnswerError(Exception):
    pass


@dataclass
class Asker:
    bfcl: Bfcl
    recording: Recording
    session: ClientSession
    upstream: str
    proxies: dict[str, str]  # the URL of each arm
    always_at: list[float]  # the temperatures of the one arm that can share no generation
    model: str
    max_tokens: int
    engine_parser: str | None  # None when the engine parses its own replies

    async def ask(self, question: Question, temperature: float) -> list[Score]:
        scores = []
        for arm, url in self.proxies.items():
            if arm == "always" and temperature not in self.always_at:
                continue
            reply, attempts = await self._through(url, question, temperature)
            scores.append(self._score(question, temperature, arm, reply, attempts))
            if arm == "defaults":
                parsed = await self._parsed_by_engine(question, attempts[0])
                scores.append(self._score(question, temperature, ENGINE, parsed, attempts[:1]))
        return scores

    async def _through(self, url: str, question: Question, temperature: float) -> tuple[Reply, list[Reply]]:
        """What the client got, and what the engine wrote in each attempt."""
        label = f"{url} {question.id} {temperature}"
        # No `seed`: the recording pairs the arms, and SGLang on a CPU dies of one.
        body = {
            "model": self.model,
            "messages": question.messages,
            "tools": question.tools,
            "temperature": temperature,
            "max_tokens": self.max_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
            "user": label,
        }
        async with self.session.post(f"{url}/v1/chat/completions", json=body) as response:
            text = await response.text()
        reply = read_stream(text)
        if reply.finish is None:
            raise NoAnswerError(f"{question.id} got status {response.status}: {text[-300:].strip()}")
        return reply, self.recording.attempts.pop(label)

    async def _parsed_by_engine(self, question: Question, written: Reply) -> Reply:
        if self.engine_parser is None or written.calls:
            return written
        body = {"text": written.text, "tools": question.tools, "tool_call_parser": self.engine_parser}
        async with self.session.post(f"{self.upstream}/parse_function_call", json=body) as response:
            if not response.ok:
                raise NoAnswerError(f"SGLang's /parse_function_call gave status {response.status}")
            parsed = await response.json()
        calls = [Call(call["name"], call["parameters"]) for call in parsed["calls"]]
        return replace(written, text=parsed["normal_text"], calls=calls)

    def _score(
        self, question: Question, temperature: float, arm: str, reply: Reply, attempts: list[Reply]
    ) -> Score:
        return Score(
            question=question.id,
            temperature=temperature,
            arm=arm,
            reply=reply,
            right=self.bfcl.is_right(question, reply.calls),
            valid=[call.is_valid(question.tools) for call in reply.finished_calls],
            attempts=len(attempts),
            tokens=sum(attempt.tokens for attempt in attempts),
        )
