"""Learning in a short-lived process, since a template is a stranger's program.

The two sides exchange lines of JSON. The child may ask for renderings, and ends with findings or a refusal.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache

from proxy.catalog.model_files import LONGEST_TEMPLATE
from proxy.learning.job import Job, TemplateFindings, UnusableTemplate
from proxy.learning.probes import Refused, Render

CPU_SECS = 3.0
MEMORY_BYTES = 160 << 20
WALL_SECS = 60.0  # for a slow engine, or a starved pod

_INHERITED = ("PYTHON", "LD_", "DYLD_")  # what the interpreter needs to start; no key reaches the child


def learn_in_sandbox(job: Job, engine: Render | None = None) -> TemplateFindings:
    """It blocks. Raises UnusableTemplate, OSError if no process starts, and whatever `engine` raises."""
    if any(len(source) > LONGEST_TEMPLATE for source in job.templates.values()):
        raise UnusableTemplate(f"the chat template is larger than {LONGEST_TEMPLATE >> 10} KiB", True)
    line = json.dumps(asdict(job))
    return _run_once(line) if job.templates else _run(line, engine)


@lru_cache(maxsize=8)
def _run_once(job: str) -> TemplateFindings:
    """An engine that restarts is discovered again, mostly with the same template."""
    return _run(job, None)


def _run(job: str, engine: Render | None) -> TemplateFindings:
    environment = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "proxy.learning", str(CPU_SECS)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        encoding="ascii",
    )
    deadline = threading.Timer(WALL_SECS, child.kill)
    deadline.daemon = True
    deadline.start()
    try:
        with suppress(BrokenPipeError):  # the child has ended, and its status says why
            if findings := _converse(child, job, engine):
                return findings
        if child.wait() == -signal.SIGPROF:
            raise UnusableTemplate(
                f"the chat template does not finish within {CPU_SECS:g} s of CPU time", True
            )
        raise ChildProcessError(f"its process ended with status {child.returncode}")
    finally:
        deadline.cancel()
        child.kill()
        child.communicate()


def _converse(child: "subprocess.Popen[str]", job: str, engine: Render | None) -> TemplateFindings | None:
    assert child.stdin and child.stdout
    print(job, file=child.stdin, flush=True)
    for line in child.stdout:
        if not line.endswith("\n"):
            break
        message = json.loads(line)
        if "findings" in message:
            return TemplateFindings(**message["findings"])
        if "unusable" in message:
            raise UnusableTemplate(*message["unusable"])
        text = engine(*message["render"]) if engine else Refused("There is no chat template.")
        print(json.dumps(text if isinstance(text, str) else asdict(text)), file=child.stdin, flush=True)
    return None
