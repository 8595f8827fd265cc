"""`tokenmend serve`"""

import argparse
import os
import sys

from proxy.cli._flags import add_flags, read_flags
from proxy.config import Config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --upstream URL [options]"
    add_flags(parser, Config)


def run(arguments: argparse.Namespace) -> int:
    config = read_flags(arguments, Config)

    # Imported late, so that --help and mistakes are answered at once.
    from proxy import logs
    from proxy.server.run import serve

    logs.configure(config)
    try:
        return serve(config)
    except OSError as error:
        print(
            f"tokenmend: cannot listen on {config.listen}: {_reason(error)}; change --listen", file=sys.stderr
        )
        return 1


def _reason(error: OSError) -> str:
    # asyncio's own wording repeats the address. A failed name look-up has a negative number.
    return os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or str(error)
