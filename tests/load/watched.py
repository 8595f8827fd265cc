"""The proxy in its own process. For each line on stdin, it prints what it holds.

The argument is the engine's URL. STORE_BYTES sets the store's size.
"""

import asyncio
import ctypes
import gc
import json
import os
import sys

import psutil
import uvloop

from proxy.config import Config
from proxy.telemetry import logs


async def main(upstream):
    known = {"engine": "sglang", "profile": "kimi-k2.5", "engine_parsers": "off"}
    known["store_max_bytes"] = int(os.environ.get("STORE_BYTES", Config.store_max_bytes))
    config = Config(upstream=upstream, listen="127.0.0.1:0", **known)
    logs.configure(config)
    from proxy.server.run import running, tune_interpreter

    tune_interpreter()
    async with running(config) as url:
        print(url, flush=True)
        while await asyncio.to_thread(sys.stdin.readline):
            gc.collect()
            # Pages that glibc has freed and kept come and go by several MB, and would pass for a leak.
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
            me = psutil.Process()
            held = {"rss_mb": round(me.memory_info().rss / 1e6, 1), "files": me.num_fds()}
            held |= {"tasks": len(asyncio.all_tasks()), "objects": len(gc.get_objects())}
            print(json.dumps(held | {"blocks": sys.getallocatedblocks()}), flush=True)


uvloop.run(main(*sys.argv[1:]))
