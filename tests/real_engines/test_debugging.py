"""The doctor, observe mode, the inspector, capture and replay, on real SGLang with no parsers."""

import json
import shutil
import subprocess
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.command import ROOT, TOKENMEND, eventually, serving, status_of
from tests.fixers import test_cases
from tests.real_engines.asking import saying
from tests.support import wire
from tests.support.metrics import Samples

TOOLS = [wire.tool("tides", days="integer")]
CALL = wire.kimi_call("tides", '{"days": "2"}')
TEXT = f"Hm.</think>Soon.{CALL}"
REPAIRED = wire.Answer("Hm.", "Soon.", [["tides", '{"days": 2}']], "tool_calls")
QUICKLY = ("--max-tokens", "40", "--concurrency", "8", "--json", "--skip", "agents")  # they need granite
# The small model has no format for calls, and without one the proxy refuses tools.
CALL_READER = ("--profile", "qwen3-instruct")

over_http = pytest.mark.usefixtures("direct")


def tokenmend(*argv):
    done = subprocess.run([*TOKENMEND, *map(str, argv)], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def named(report, verdict):
    return {probe["name"] for probe in report["probes"] if probe["verdict"] == verdict}


def fetch(url, body=None):
    headers = {"Content-Type": "application/json", "X-Request-Id": "real-1"}
    with urllib.request.urlopen(
        urllib.request.Request(url, body and json.dumps(body).encode(), headers)
    ) as reply:
        return reply.read()


def stream_from(url):
    forced = saying(TEXT)
    fields = {"tools": TOOLS, "stream": True, "temperature": 0, **forced.pop("extra_body"), **forced}
    return fetch(f"{url}/v1/chat/completions", {**wire.ASK, "model": "smol", **fields})


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, engine_url, kimi_flags):
    """Two workers have served one request, with the inspector and a capture on."""
    folder = tmp_path_factory.mktemp("recorded")
    flags = (*kimi_flags, "--workers", "2", "--debug-port", "0")
    with serving(folder / "log", "--upstream", engine_url, *flags, "--capture-file", folder / "c") as served:
        eventually(lambda: status_of(f"{served.url}/health") == 200)
        assert wire.fold(stream_from(served.url)) == REPAIRED
        eventually(lambda: (folder / "c").exists() and (folder / "c").read_bytes().endswith(b"\n"))
        (inspector,) = (line["url"] for line in served.records() if line["event"] == "inspector_listening")
        yield inspector, folder / "c"


@over_http
def test_the_doctor_tells_the_weak_model_from_the_faults_of_the_engine(engine_url):
    code, report = tokenmend("doctor", engine_url, "--compare", *CALL_READER, *QUICKLY)
    faults = {"required_call", "named_call", "strict_call", "broken_history"}
    faults |= {"request_id", "error_shape", "regex_format"}
    assert named(report["bare"], "fail") == faults
    assert (code, named(report, "fail")) == (0, set())
    # The markup of a strict call does not fit in so few tokens, which leaves that probe weak.
    assert named(report, "pass") >= (faults - {"strict_call"}) | named(report["bare"], "pass")
    assert named(report, "weak") >= {"single_call", "parallel_calls", "argument_types"}


@over_http
def test_the_doctor_gives_ci_an_exit_code(engine_url, sidecar):
    codes = [
        tokenmend("doctor", url, "--only", "named_call", *QUICKLY)[0] for url in (engine_url, sidecar.url)
    ]
    assert codes == [1, 0]


def test_the_doctor_finds_no_fault_in_front_of_a_grpc_engine(engine_url, tmp_path):
    if not engine_url.startswith("grpc"):
        pytest.skip("over HTTP, --compare shows it")
    with serving(tmp_path / "log", "--upstream", engine_url, *CALL_READER) as served:
        code, report = tokenmend("doctor", served.url, *QUICKLY)
    assert (code, [probe for probe in report["probes"] if probe["verdict"] == "fail"]) == (0, [])
    assert named(report, "pass") >= {"stream_shape", "named_call", "json_schema", "regex_format"}


@over_http
def test_observe_mode_counts_and_changes_nothing(tmp_path, engine_url):
    with serving(tmp_path / "log", "--upstream", engine_url, "--profile", "kimi-k2.5", "--observe") as served:
        eventually(lambda: status_of(f"{served.url}/health") == 200)
        assert wire.fold(stream_from(served.url)) == wire.Answer(content=TEXT, finish="stop")
        (line,) = eventually(
            lambda: [line for line in served.records() if line.get("request_id") == "real-1"]
        )
        assert "calls.markup" in line["repairs"]
        metrics = Samples(fetch(f"{served.url}/metrics").decode())
        assert metrics.total("repairs_total", fixer="coercion", kind="to_integer") == 1


@pytest.mark.skipif(not shutil.which("chromium"), reason="it needs the chromium command")
def test_the_inspector_marks_the_repairs(recorded):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(recorded[0])
        expect(page.locator("h2")).to_have_text("real-1", timeout=60_000)
        expect(page.locator('mark.removed[title="reasoning.split"]')).to_have_text("</think>")
        expect(page.locator('mark[title="coercion.to_integer"]')).to_have_text(['"2"', "2"])
        expect(page.locator("tr", has_text="finish").first).to_contain_text("tool_calls")


def test_a_capture_replays_to_what_the_client_got_and_to_a_case(recorded, tmp_path):
    code, report = tokenmend("replay", recorded[1], "--json", "--write-case", tmp_path / "case")
    assert (code, report["differs_from_capture"], report["choices"][0]["raw"]["content"]) == (0, False, TEXT)
    case = json.loads((tmp_path / "case").read_text())
    assert case["expect"]["tool_calls"] == [{"name": "tides", "arguments": {"days": 2}}]
    test_cases.test_case_at_any_cut(case)


@over_http
def test_the_engines_own_stream_replays(engine_url, tmp_path):
    (tmp_path / "stream").write_bytes(stream_from(engine_url))
    _, report = tokenmend("replay", tmp_path / "stream", "--profile", "kimi-k2.5", "--json")
    repaired = report["choices"][0]["repaired"]
    assert (repaired["reasoning"], repaired["content"], repaired["calls"][0]["name"]) == (
        "Hm.",
        "Soon.",
        "tides",
    )
