import copy
import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from proxy import Options, Repairer, repair
from proxy.config import Config
from proxy.events import CallArgs
from proxy.request.options import REWRITE_NAMES
from proxy.rewrites import order

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]
CALL = '<tool_call>{"name": "f", "arguments": {"n": "3"}}</tool_call>'


def test_the_documented_examples_run_and_load_nothing_heavy():
    page = (Path(__file__).parents[1] / "docs/library.md").read_text()
    whole, stream = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    before = "import sys, proxy; assert 'proxy.library' not in sys.modules"
    after = "from proxy import *; assert not {'aiohttp', 'grpc', 'tokenizers', 'tiktoken'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", "\n".join([before, whole, stream, after])], check=True)


def test_any_cut_gives_the_same_arguments():
    for cut in range(len(CALL) + 1):
        repairer = Repairer("qwen3", TOOLS)
        events = repairer.feed(CALL[:cut]) + repairer.feed(CALL[cut:]) + repairer.finish()
        assert json.loads("".join(each.text for each in events if type(each) is CallArgs)) == {"n": 3}


def test_request_fields_count_and_are_not_changed():
    request = {"tools": TOOLS, "tool_choice": "required", "thinking": False, "chat_template_kwargs": {"a": 1}}
    before = copy.deepcopy(request)
    assert (
        repair('[{"name": "f", "parameters": {"n": 1}}]', "qwen3", request=request).tool_calls[0].name == "f"
    )
    assert request == before


def test_a_profile_file_options_and_a_cut_reply(tmp_path):
    path = tmp_path / "acme.toml"
    path.write_text('name = "acme"\nextends = "qwen3"\nreasoning = ["<muse>", "</muse>"]')
    assert repair("<muse>a</muse>b", path).reasoning == repair("<muse>a</muse>b", str(path)).reasoning == "a"
    assert not repair(CALL, path, TOOLS, options=Options(disable_fixer=("calls",))).tool_calls
    assert repair(CALL[:-17], path, TOOLS, finish_reason="length").finish_reason == "length"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"profile": "qwne3"}, "did you mean qwen3"),
        ({"profile": "absent.toml"}, "cannot read absent.toml"),
        ({"tools": [{"name": "f"}]}, r"tools\[0\].function"),
        ({"tools": [object()]}, "plain JSON"),
        ({"text": b"a"}, "not bytes"),
        ({"finish_reason": "lenght"}, "did you mean length"),
        ({"options": {"unknown_tools": "drop"}}, "must be an Options, not dict"),
    ],
)
def test_bad_input(given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        repair(**{"text": "a", "profile": "qwen3", **given})


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("unknown_tools", "dorp", ValueError, "did you mean drop"),
        ("guided_calls", False, TypeError, "not bool"),
        ("disable_fixer", ("leak",), ValueError, "did you mean leaks"),
        ("disable_fixer", "leaks", TypeError, "tuple of names, not str"),
        ("disable_rewrite", ["thinkng"], ValueError, "did you mean thinking"),
        ("recover", ("loops",), ValueError, "did you mean loop"),
        ("recover", (None,), TypeError, "not NoneType"),
        ("enable_message_hash", "false", TypeError, "not str"),
        ("worker_id", -1, ValueError, "at least 0"),
        ("worker_id", 2**64, ValueError, "at most"),
        ("max_held_chars", 0, ValueError, "at least 1"),
        ("max_held_chars", True, TypeError, "not bool"),
        ("max_event_bytes", -5, ValueError, "at least 1"),
    ],
)
def test_a_bad_option_is_refused_by_name(name, value, error, message):
    with pytest.raises(error, match=f"^{name}: .*{message}"):
        Options(**{name: value})
    with pytest.raises(error, match=f"^{name}: .*{message}"):
        Config(upstream="http://engine", **{name: value})


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(Options)])
def test_every_option_is_checked(name):
    with pytest.raises(TypeError, match=f"^{name}: "):
        Options(**{name: object()})


def test_options_take_the_spellings_that_flags_take():
    options = Options(disable_fixer=["JSON-answer", "json_answer"], unknown_tools="Drop")
    assert (options.disable_fixer, options.unknown_tools) == (("json_answer",), "drop")


def test_options_know_every_rewrite():
    assert tuple(order.CHAT) == REWRITE_NAMES


def test_feeding_after_the_end():
    repairer = Repairer("qwen3")
    repairer.finish()
    with pytest.raises(ValueError, match="has finished"):
        repairer.feed("a")
