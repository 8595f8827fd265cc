"""TensorRT-LLM ships xgrammar 0.1.32. It cannot share a process with the newer one, so it gets its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from proxy.catalog.profiles import FAMILIES
from tests.command import ROOT
from tests.guidance.asking import asking, rewritten, tool
from tests.guidance.schemas import SAMPLES, record
from tests.guidance.test_tagged_calls import ANSWER, GOOD, TOOLS, written

pytestmark = pytest.mark.downloads

_MATCH = """
import json, sys
from tests.guidance.matching import Grammar, xgrammar
assert "0.1.32" in xgrammar.__file__
for grammar, texts in json.load(sys.stdin):
    compiled = Grammar(grammar)
    print(*map(compiled.allows, texts))
"""


@pytest.fixture
def old_xgrammar():
    path = Path.home() / ".cache" / "tokenmend-tests" / "xgrammar-0.1.32"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"partial-{os.getpid()}")
        wanted = ["--no-deps", "--target", partial, "xgrammar==0.1.32"]
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", *wanted], check=True)
        partial.rename(path)

    def match(jobs):
        environment = os.environ | {"PYTHONPATH": f"{path}{os.pathsep}{ROOT}"}
        argv = [sys.executable, "-c", _MATCH]
        ran = subprocess.run(argv, input=json.dumps(jobs), env=environment, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr[-2000:]
        return ran.stdout.splitlines()

    return match


def sent(profile, *tools, **fields):
    prepared = rewritten(asking(*tools, thinking=True, **fields), profile, "trtllm")
    return prepared.body["response_format"] if prepared.guidance in ("guided", "partial") else None


def test_every_grammar_for_tensorrt_llm_compiles_there(old_xgrammar):
    choices = ({}, {"tool_choice": "required"}, {"parallel_tool_calls": False}, ANSWER)
    grammars = [sent(profile, *TOOLS, **fields) for profile in FAMILIES for fields in choices]
    schemas = [sample.schema for sample in SAMPLES.values()] + [{"anyOf": [record(a={}), record()]}]
    grammars += [sent("qwen3", tool(parameters=each)) for each in schemas]
    distinct = {json.dumps(grammar): grammar for grammar in grammars if grammar}
    assert len(old_xgrammar([(grammar, []) for grammar in distinct.values()])) == len(distinct) > 80


def test_tools_stay_callable_there_beside_an_answer_schema(old_xgrammar):
    jobs = [
        (sent(name, *TOOLS, **ANSWER), [written(name, GOOD), written(name, answer="Six.")])
        for name in ("qwen3.5", "kimi-k3")
    ]
    assert old_xgrammar(jobs) == ["True False"] * 2
