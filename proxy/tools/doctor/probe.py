"""What a probe is, the server that it asks, and signs of a fault. Probes with one request share its reply."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import aiohttp

from proxy.capture.answers import Answer, documents, json_object, read_answers
from proxy.capture.as_chat import as_chat
from proxy.catalog.profiles import FAMILIES
from proxy.engines.discovery import model_cards, text_of
from proxy.request.record import Record
from proxy.wire import engine_errors, jsonio
from proxy.wire.jsonio import JsonObject

Verdict = Literal["pass", "fail", "weak", "skip"]
Check = Callable[["Endpoint"], Awaitable[str]]

_MOST_REPLY_BYTES = 32 << 20
_CHECK_THE_SERVER = "Check the server's health and load; lower --concurrency, or raise --timeout-secs."


class Finding(Exception):
    """Ends a probe that did not pass. Its text is the evidence, whole: keys are hidden before it is cut."""

    verdict: ClassVar[Verdict]

    def __init__(self, evidence: str, fix: str | None = None) -> None:
        super().__init__(evidence)
        self.fix = fix


class Fault(Finding):
    """The server did what no model's output excuses."""

    verdict = "fail"


class Weak(Finding):
    """The model did not do what it was asked, so the server was not put to the test."""

    verdict = "weak"


class Skip(Finding):
    """The probe does not apply here."""

    verdict = "skip"


@dataclass(frozen=True)
class Probe:
    name: str  # CI scripts rely on it
    expects: str
    fix: str
    check: Check  # returns the evidence of a pass


class Group(list[Probe]):
    """Its probes, in the order in which they are written."""

    def probe(self, fix: str) -> Callable[[Check], None]:
        """The function's name is the probe's, and its docstring says what is expected."""
        return lambda check: self.append(Probe(check.__name__, inspect.getdoc(check) or "", fix, check))


def by_fixer(name: str) -> str:
    return f"Serve through tokenmend (fixer {name}), with --profile set to the model's family."


def by_rewrite(name: str) -> str:
    return f"Serve through tokenmend (rewrite {name}), with --engine set if it is not detected."


IN_THE_ENGINE = "No tokenmend setting repairs this. Check the engine's version and flags."


class UnusableError(Exception):
    """No probe could say anything."""


@dataclass(frozen=True)
class Options:
    model: str | None
    key: str | None
    max_tokens: int
    concurrency: int
    timeout_secs: float

    def without_key(self, text: str) -> str:
        return text.replace(self.key, "<hidden>") if self.key else text


@dataclass
class Response:
    status: int
    content_type: str
    body: bytes
    api: str = "chat"

    @cached_property
    def documents(self) -> list[JsonObject]:
        return documents(self.body)

    @cached_property
    def answers(self) -> dict[int, Answer]:
        try:
            return read_answers(as_chat(self.api, self.body, literal=False))
        except ValueError as error:
            raise Fault(str(error)) from None

    @property
    def answer(self) -> Answer:
        return next(iter(self.answers.values()))

    @property
    def refused(self) -> bool:
        return self.status in (400, 422)

    @property
    def problem(self) -> str | None:
        if self.status != 200:
            return f"HTTP {self.status}: {engine_errors.from_body(self.status, self.body).message}"
        if error := next(filter(engine_errors.is_error, self.documents), None):
            return f"an error inside a 200: {engine_errors.from_doc(error).message}"
        return None if self.answers else "the reply has no choice"

    @property
    def usage(self) -> Record:
        """For its counts, which are then read as the server reads them."""
        usages = [usage for doc in self.documents if isinstance(usage := doc.get("usage"), dict)]
        return Record(self.api, "", "", usage=usages[-1] if usages else None)

    def checked(self) -> "Response":
        if problem := self.problem:
            raise Fault(problem, _CHECK_THE_SERVER if self.status in (429, 502, 503, 504) else None)
        return self


class Endpoint:
    def __init__(self, url: str, options: Options, http: aiohttp.ClientSession) -> None:
        self._url = url
        self._options = options
        self._http = http
        self._slots = asyncio.Semaphore(options.concurrency)
        self._sent: dict[tuple[bytes, int], asyncio.Task[Response]] = {}
        self._max_tokens = options.max_tokens
        self.model = options.model
        self.listed: list[str] = []

    async def meet(self) -> None:
        """Finds the model and sees that it generates. Raises UnusableError."""
        try:
            listing = await self._fetch("GET", "/v1/models", None)
            self._read_listing(listing)
            if self.model is None and listing.status not in (401, 403):
                raise UnusableError(f"/v1/models names no model (HTTP {listing.status}); give --model")
            reply = await self.send("Hello.", max_tokens=1) if self.model else listing
        except Fault as fault:
            raise UnusableError(str(fault)) from None
        if reply.status in (401, 403):
            state = "refuses the key" if self._options.key else "wants a key"
            raise UnusableError(f"it {state}; set TOKENMEND_API_KEY, or name a variable with --api-key-env")
        if reply.problem:
            raise UnusableError(f"a plain chat request gets {reply.problem}")

    async def ask(self, prompt: str | list[JsonObject], take: int = 1, **fields: Any) -> Response:
        """A reply with at least one choice; anything else is a Fault."""
        return (await self.send(prompt, take, **fields)).checked()

    async def send(self, prompt: str | list[JsonObject], take: int = 1, **fields: Any) -> Response:
        """Another `take` of the same request is sent anew."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        usual = {"model": self.model, "messages": messages, "temperature": 0, "max_tokens": self._max_tokens}
        body = jsonio.dumps(usual | dict(sorted(fields.items())))
        if (body, take) not in self._sent:
            self._sent[body, take] = asyncio.create_task(self._fetch("POST", "/v1/chat/completions", body))
        return await self._sent[body, take]

    async def post(self, api: Literal["messages", "responses"], **fields: Any) -> Response:
        limit = {"max_tokens" if api == "messages" else "max_output_tokens": self._max_tokens}
        body = jsonio.dumps({"model": self.model, "temperature": 0, **limit, **fields})
        return replace(await self._fetch("POST", f"/v1/{api}", body), api=api)

    def _read_listing(self, listing: Response) -> None:
        cards = {card["id"]: card for card in model_cards(json_object(listing.body)) if text_of(card, "id")}
        self.listed = list(cards)
        self.model = self.model or next(iter(cards), None)
        context = cards.get(self.model, {}).get("max_model_len")
        if type(context) is int and context > 1:
            self._max_tokens = min(self._max_tokens, context // 2)

    async def _fetch(self, method: str, path: str, body: bytes | None) -> Response:
        headers = {"Content-Type": "application/json"} if body else {}
        if self._options.key:
            headers["Authorization"] = f"Bearer {self._options.key}"
        try:
            async with (
                self._slots,
                asyncio.timeout(self._options.timeout_secs),
                # A redirect would take the key and the prompts to a server that the user did not name.
                self._http.request(
                    method, self._url + path, data=body, headers=headers, allow_redirects=False
                ) as response,
            ):
                return Response(response.status, response.content_type, await _read(response))
        except TimeoutError:
            raise Fault(f"no whole reply in {self._options.timeout_secs:g} s", _CHECK_THE_SERVER) from None
        except aiohttp.ClientConnectorError as error:
            raise Fault(f"no connection: {error.os_error}", _CHECK_THE_SERVER) from None
        except aiohttp.ClientError as error:
            raise Fault(f"the reply broke off ({type(error).__name__})", _CHECK_THE_SERVER) from None


async def _read(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for data in response.content.iter_any():
        body += data
        if len(body) > _MOST_REPLY_BYTES:
            raise Fault(f"the reply goes on past {_MOST_REPLY_BYTES >> 20} MiB", _CHECK_THE_SERVER)
    return bytes(body)


def _any_of(literals: Iterable[str], *patterns: str) -> re.Pattern[str]:
    return re.compile("|".join([*map(re.escape, sorted(set(literals), key=len, reverse=True)), *patterns]))


_TAGS = [tag.strip() for family in FAMILIES.values() for tag in family.reasoning or ()]
_LEAKS = [token for family in FAMILIES.values() for token in family.leaks]

REASONING_TAG = _any_of(_TAGS, r"<\|channel\|>analysis", r"assistantfinal")
END_TOKEN = _any_of(["<|im_end|>", "<|eot_id|>", "<|eot|>", "<|endoftext|>", "<|return|>", "[EOS]", "</s>"])
MARKER = _any_of([*_TAGS, *_LEAKS, "</s>"], r"<[|｜][^<>\s]{1,60}>")
_CALL_OPENER = r"<[^<>\s]*(tool|call|function|invoke|python|channel|DSML)|\[TOOL_CALLS\]|\bfunctions\."


def call_in_text(text: str, name: str) -> bool:
    """As markup, JSON or Python. A model that merely talks about a tool is not calling it."""
    forms = (
        rf"({_CALL_OPENER}).{{0,120}}{name}",
        rf'"name":\s*"{name}",\s*"(arguments|parameters)"',
        rf"^\s*\[{name}\(",
    )
    return any(re.search(form, text, re.DOTALL) for form in forms)


def at_an_edge(text: str) -> str | None:
    """In the middle of a text, a marker may be what the model meant to write."""
    text = text.strip()
    edges = (found[0] for found in MARKER.finditer(text) if found.start() == 0 or found.end() == len(text))
    return next(edges, None)


def out_of_tokens(answer: Answer) -> None:
    if answer.finish == "length":
        raise Weak("the model did not finish within the token limit", "Raise --max-tokens.")


async def same_both_ways(ask: Callable[[bool, int], Awaitable[Answer]]) -> Answer:
    """`ask` takes `stream` and a take. Greedy output varies with batching, so a difference must repeat."""
    whole, streamed = await ask(False, 1), await ask(True, 1)
    if whole == streamed:
        return whole
    if (await ask(False, 2), await ask(True, 2)) != (whole, streamed):
        raise Skip("the same request gives different output each time")
    left, right = whole.labelled(), streamed.labelled()
    label = next(label for label in left | right if left.get(label) != right.get(label))
    raise Fault(f"{label} is “{left.get(label, '')}”, but streamed it is “{right.get(label, '')}”")
