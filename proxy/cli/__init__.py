"""The `tokenmend` command.

Each subcommand is the module of its name, with `add_arguments(parser)` and `run(arguments) -> int`.
Only the one that is asked for is imported.
"""

import importlib
import os
import sys
from collections.abc import Sequence

from proxy import __version__
from proxy.cli.arguments import Parser
from proxy.wire.operator_input import SettingsError, hint, nearest

_COMMANDS = {
    "serve": "Serve in front of an engine.",
    "connect": "Print the settings that point an agent or a framework at a running proxy.",
    "demo": "Show broken replies beside repaired ones, from a built-in scripted engine.",
    "doctor": "Probe an engine or a proxy for the faults that break agents.",
    "replay": "Run a capture, a saved stream or model text through the fixers, offline.",
    "profiles": "List the model families.",
}


def main(argv: Sequence[str] | None = None) -> int:
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except SettingsError as error:
        print(f"tokenmend: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader (head, less) has left. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _dispatch(argv: list[str]) -> int:
    name, *rest = argv or ["--help"]
    if name in ("-h", "--help", "help"):
        print(_overview())
        return 0
    if name == "--version":
        print(f"tokenmend {__version__}")
        return 0
    if name not in _COMMANDS:
        match = nearest(name, [*_COMMANDS, "--help", "--version"])
        advice = hint(match, f"start with one of: {', '.join(_COMMANDS)}")
        raise SettingsError(f"unknown command {name.partition('=')[0]!r}; {advice}")
    command = importlib.import_module(f"{__name__}.{name}")
    parser = Parser(f"tokenmend {name}", _COMMANDS[name])
    command.add_arguments(parser)
    return int(command.run(parser.read(rest)))


def _overview() -> str:
    commands = "".join(f"  {name:<10}{summary}\n" for name, summary in _COMMANDS.items())
    return (
        "usage: tokenmend [--version] COMMAND [options]\n\n"
        "A sidecar that fits requests to an inference engine and repairs its replies.\n\n"
        f"commands:\n{commands}\n"
        "`tokenmend COMMAND --help` lists a command's options."
    )
