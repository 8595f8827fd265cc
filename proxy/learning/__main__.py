"""The sandbox's process: it limits itself, learns, and ends. Its argument is its CPU time in seconds."""

import json
import resource
import signal
import sys
from contextlib import suppress
from dataclasses import asdict

from proxy.learning.choice import learn
from proxy.learning.job import Job, UnusableTemplate
from proxy.learning.local import LocalRender
from proxy.learning.probes import Refused
from proxy.learning.sandbox import MEMORY_BYTES
from proxy.wire.jsonio import JsonObject


def _tell(message: JsonObject) -> None:
    print(json.dumps(message), flush=True)


def _ask_engine(messages: list[JsonObject], tools: list[JsonObject], options: JsonObject) -> str | Refused:
    _tell({"render": [messages, tools, options]})
    answer = json.loads(input())
    return answer if isinstance(answer, str) else Refused(**answer)


def main() -> None:
    job = Job(**json.loads(input()))
    with suppress(ValueError):  # a tighter limit is already set, or this system has none
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    # With no handler the signal ends the process, even inside one long operation such as 9**9**9.
    signal.setitimer(signal.ITIMER_PROF, float(sys.argv[1]))
    try:
        render = LocalRender(job.templates, job.tokens) if job.templates else _ask_engine
        _tell({"findings": asdict(learn(render, job))})
    except UnusableTemplate as error:
        _tell({"unusable": [str(error), error.must_not_run]})
    except MemoryError:
        _tell({"unusable": [f"the chat template needs more than {MEMORY_BYTES >> 20} MiB of memory", True]})


if __name__ == "__main__":
    main()
