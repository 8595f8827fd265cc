"""`tokenmend serve`"""

import argparse
import gc
import os
import sys
from importlib import import_module

from proxy.catalog.model_files import read_model_files
from proxy.cli.arguments import add_flags, sources_of
from proxy.config import Config
from proxy.config.sources import LAST_GOOD_VARIABLE, named_file
from proxy.wire.operator_input import SettingsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --upstream URL [options]"
    add_flags(parser)
    kept = (
        "Keep the settings and profile files that last applied here, and start on those if one has a mistake."
    )
    parser.add_argument("--last-good", metavar="FILE", help=kept)


def run(arguments: argparse.Namespace) -> int:
    sources = sources_of(arguments)
    last_good = named_file("last-good", arguments.last_good or os.environ.get(LAST_GOOD_VARIABLE))
    if last_good is None:
        sources.config()
    import_server()  # late, so that --help and mistakes are answered at once
    from proxy.server.reloading import Reloader
    from proxy.server.run import serve
    from proxy.telemetry import logs

    reloader = Reloader(sources, last_good)
    config = reloader.loaded.config
    _check_model_dir(config)
    logs.configure(config)
    try:
        return serve(reloader)
    except OSError as error:
        print(
            f"tokenmend: cannot listen on {config.listen}: {_reason(error)}; change --listen", file=sys.stderr
        )
        return 1


def _check_model_dir(config: Config) -> None:
    if config.model_dir is not None:
        try:
            read_model_files(config.model_dir)
        except ValueError as error:
            raise SettingsError(f"model-dir: {error}") from None


def _reason(error: OSError) -> str:
    # asyncio's own wording repeats the address. A failed name look-up has a negative number.
    return os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or str(error)


def import_server() -> None:
    # Wherever rich is installed, structlog loads it and pygments, to print tracebacks that we never log.
    hides_rich = "rich" not in sys.modules
    if hides_rich:
        sys.modules["rich"] = None  # type: ignore[assignment]  # None makes its import fail
    gc.disable()  # nearly all that an import makes stays
    try:
        import_module("proxy.server.run")
    finally:
        gc.enable()
        if hides_rich:
            del sys.modules["rich"]
