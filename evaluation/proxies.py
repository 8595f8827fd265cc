"""A tokenmend process for each arm."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from aiohttp import ClientError, ClientSession

ARMS = {
    "defaults": [],
    "recover": ["--recover", "invalid_call,empty_turn,loop"],
    "always": ["--guided-calls", "always"],
}
_START_SECS = 120


@asynccontextmanager
async def started(flags: list[str], upstream: str, log: Path, session: ClientSession) -> AsyncIterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    argv = [sys.executable, "-m", "proxy", "serve", "--listen", address, "--upstream", upstream, *flags]
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(*argv, stdout=output, stderr=subprocess.STDOUT)
    try:
        for _ in range(_START_SECS * 4):
            if process.returncode is not None or await _is_healthy(address, session):
                break
            await asyncio.sleep(0.25)
        if not await _is_healthy(address, session):
            raise SystemExit(f"tokenmend did not start. See {log}")
        yield f"http://{address}"
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def _is_healthy(address: str, session: ClientSession) -> bool:
    try:
        async with session.get(f"http://{address}/v1/models") as response:
            return response.ok
    except ClientError:
        return False
