"""What a setting is, and how its text becomes a checked value in the one spelling that the code sees."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin
from urllib.parse import urlsplit

from proxy.wire.operator_input import one_of

ENV_PREFIX = "TOKENMEND_"

_SWITCH_WORDS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
_PLACEHOLDERS: dict[type, str] = {int: "N", float: "N", Path: "FILE", str: "NAME"}

# People paste the base URL of their OpenAI client, or the URL of their last curl.
_API_SUFFIX = re.compile(r"(/+v1(/chat/completions|/completions|/models)?)?/*$")
_HOST_AND_PORT = re.compile(r"(?:(\[[0-9A-Za-z:.%]+\]|[\w.-]*):)?([0-9]{1,5})")
_HIGHEST_PORT = 65535


@dataclass(frozen=True)
class Setting:
    """`check` gets the text of one value; it returns the text to keep, or raises ValueError."""

    name: str
    default: Any
    kind: type
    choices: tuple[str, ...]
    is_list: bool
    group: str
    help: str
    metavar: str | None = None  # where the kind's usual placeholder would say too little
    check: Callable[[str], str] | None = None
    at_least: float | None = None
    at_most: float | None = None
    secret: bool = False
    needs_restart: bool = False  # a running process cannot take a new value

    @property
    def key(self) -> str:
        return self.name.replace("_", "-")

    @property
    def flag(self) -> str:
        return f"--{self.key}"

    @property
    def variable(self) -> str:
        return ENV_PREFIX + self.name.upper()

    @property
    def is_required(self) -> bool:
        return self.default is MISSING

    @property
    def placeholder(self) -> str:
        usual = "KEY" if self.secret else _PLACEHOLDERS.get(self.kind, "")
        return self.metavar or "|".join(self.choices) or usual

    @property
    def shown_default(self) -> str | None:
        if self.is_required or self.default in (None, ()):
            return None
        if self.is_list:
            return ",".join(map(str, self.default))
        return str(self.default).lower() if self.kind is bool else str(self.default)

    def parse(self, texts: Sequence[str]) -> Any:
        """The value of one source's texts: all of them for a list, else the last. Raises ValueError."""
        if self.is_list:
            items = [item.strip() for text in texts for item in text.split(",")]
            if self.default and [item.lower() for item in items] in (["none"], ["off"], ["[]"]):
                return ()  # an empty variable counts as unset, so it cannot say this
            return tuple(dict.fromkeys(self._parse_one(item) for item in items if item))
        return self._parse_one(texts[-1].strip())

    def _parse_one(self, text: str) -> Any:
        if not text:
            raise ValueError("needs a value")
        if self.check:
            text = self.check(text)
        if self.choices:
            return self._choice(text)
        if self.kind is bool:
            return _switch(text)
        if self.kind in (int, float):
            return self._number(text)
        return file_path(text) if self.kind is Path else text

    def _choice(self, text: str) -> str:
        # YAML reads a bare on or off as a boolean, so that is how they arrive from a manifest.
        word = {"true": "on", "false": "off"}.get(text.lower())
        return word if word and word in self.choices else one_of(text, self.choices)

    def _number(self, text: str) -> float:
        try:
            number = _whole_number(text) if self.kind is int else _finite_number(text)
        except ValueError:
            raise ValueError(f"{text!r} is not a {'whole ' if self.kind is int else ''}number") from None
        if self.at_least is not None and number < self.at_least:
            raise ValueError(f"must be at least {self.at_least}, not {text}")
        if self.at_most is not None and number > self.at_most:
            raise ValueError(f"must be at most {self.at_most}, not {text}")
        return number


def setting(group: str, default: Any, help: str, **more: Any) -> Any:
    """A field of Config. `more` has the optional fields of a Setting."""
    return field(default=default, metadata={"group": group, "help": help, **more})


def settings_of(config_class: type) -> dict[str, Setting]:
    """In the order in which the class itself declares them, even those that it also inherits."""
    declared = {each.name: each for each in fields(config_class) if each.metadata}
    return {name: _setting(declared[name]) for name in config_class.__annotations__ if name in declared}


def _setting(declared: Field[Any]) -> Setting:
    kind: Any = declared.type
    is_list = get_origin(kind) is tuple
    if is_list or NoneType in get_args(kind):
        kind = get_args(kind)[0]
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    kind = str if choices else kind
    return Setting(declared.name, declared.default, kind, choices, is_list, **declared.metadata)


def _switch(text: str) -> bool:
    if text.lower() not in _SWITCH_WORDS:
        raise ValueError(f"must be true or false, not {text!r}")
    return _SWITCH_WORDS[text.lower()]


def _finite_number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


def _whole_number(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        # Helm renders 4000000 as 4e+06.
        if not (number := _finite_number(text)).is_integer():
            raise
        return int(number)


def file_path(text: str) -> Path:
    if "\0" in text:
        raise ValueError("a path cannot hold a NUL character")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError(f"{text!r} is in no known user's home folder; yours is written ~/") from None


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


def name_and_model(text: str) -> str:
    name, _, model = map(str.strip, text.partition("="))
    if not name or not model:
        raise ValueError(f"{text!r} is not NAME=MODEL, as in fast=Qwen3-8B or 'claude-*=Kimi-K2.5'")
    return f"{name}={model}"


def route_path(text: str) -> str:
    if not re.fullmatch(r"/?[^\s?#*:/][^\s?#*:]*", text):
        raise ValueError(f"{text!r} is not the path of one route, such as /flush_cache")
    return "/" + text.strip("/")
