"""Does for one rendered container what a kubelet would, with bubblewrap in place of a container runtime.

The container gets a process namespace, a root, and the user, capabilities, mounts and variables of its spec.
It shares the tests' network, as it would the engine's.
"""

import asyncio
import contextlib
import signal
from pathlib import Path

import aiohttp
import psutil

from tests.deploy.charts import environment
from tests.deploy.image import BASE_PYTHON


class Container:
    """`volumes` has a folder for each volume's name."""

    def __init__(self, spec, image, volumes, log):
        self.spec, self.log = spec, log
        self._image, self._volumes = image, volumes
        self._environment = image["ENV"] | environment(spec)
        security = spec["securityContext"]
        self._become = ["setpriv", f"--reuid={security['runAsUser']}", f"--regid={security['runAsGroup']}"]
        self._become += ["--clear-groups"]
        if security["capabilities"]["drop"] == ["ALL"]:
            self._become += ["--bounding-set=-all", "--inh-caps=-all"]

    @contextlib.asynccontextmanager
    async def running(self, init=()):
        """`init` is a program that is PID 1 in the container's place."""
        command = self.spec.get("command") or self._image["ENTRYPOINT"]
        argv = [*self._sandbox(), *self._as_user(*init, *command, *self.spec["args"])]
        with self.log.open("w") as log:
            self.process = await asyncio.create_subprocess_exec(*argv, stdout=log, stderr=log)
        try:
            yield self
        finally:
            self._signal(signal.SIGKILL)
            await self.process.wait()

    @property
    def first_process(self):
        (first,) = psutil.Process(self.process.pid).children()
        return first

    async def execute(self, *command):
        """The exit status of a command inside the container."""
        enter = ["nsenter", f"--target={self.first_process.pid}", "--pid", "--mount", "--root", "--wd"]
        return await exit_status(*enter, *self._as_user(*command))

    async def probe(self, kind):
        asked = self.spec[f"{kind}Probe"]["httpGet"]
        url = f"{asked['scheme'].lower()}://127.0.0.1:{asked['port']}{asked['path']}"
        with contextlib.suppress(aiohttp.ClientError):
            async with aiohttp.ClientSession() as http, http.get(url, ssl=False) as response:
                return response.status < 400
        return False

    async def until_probe(self, kind, passes=True):
        async with asyncio.timeout(60):
            while await self.probe(kind) != passes:
                assert self.process.returncode is None, self.log.read_text()
                await asyncio.sleep(0.05)

    async def terminate(self, engine_stopped):
        """Every hook starts when the pod is deleted, but a native sidecar's signal waits for the engine."""
        await self.execute(*pre_stop(self.spec))
        if self.spec.get("restartPolicy") == "Always":
            await engine_stopped.wait()
        self._signal(signal.SIGTERM)
        return await self.process.wait()

    def _signal(self, number):
        if self.process.returncode is None:
            with contextlib.suppress(psutil.NoSuchProcess, ValueError):
                self.first_process.send_signal(number)

    def _as_user(self, *command):
        return [*self._become, "env", "-i", *map("=".join, self._environment.items()), *command]

    def _sandbox(self):
        system = [Path(top) for top in ("/usr", "/bin", "/lib", "/lib64", "/etc/ssl") if Path(top).exists()]
        mounts = [("--ro-bind", folder, folder) for folder in (*system, BASE_PYTHON)]
        mounts += [("--ro-bind", source, Path(path)) for path, source in self._image["mounts"].items()]
        for mount in self.spec.get("volumeMounts", []):
            source = self._volumes[mount["name"]] / mount.get("subPath", "")
            mounts.append(
                ("--ro-bind" if mount.get("readOnly") else "--bind", source, Path(mount["mountPath"]))
            )
        argv = ["bwrap", "--unshare-pid", "--as-pid-1", "--proc", "/proc", "--dev", "/dev", "--chdir", "/"]
        # Folders that bubblewrap makes by itself are closed to other users.
        for folder in sorted({parent for *_, path in mounts for parent in path.parents[:-1]}):
            argv += ["--dir", folder]
        argv += [word for mount in mounts for word in mount]
        return argv + (
            ["--remount-ro", "/"] if self.spec["securityContext"]["readOnlyRootFilesystem"] else []
        )


def pre_stop(spec):
    return spec["lifecycle"]["preStop"]["exec"]["command"]


async def exit_status(*argv):
    process = await asyncio.create_subprocess_exec(*argv)
    try:
        return await process.wait()
    finally:
        if process.returncode is None:
            process.kill()


def make_volumes(pod, sources, folder):
    """`sources` has the files of each Secret, ConfigMap and claim, by its name."""
    folders = {}
    for volume in pod["volumes"]:
        ((kind, source),) = ((key, value) for key, value in volume.items() if key != "name")
        made = folders[volume["name"]] = folder / volume["name"]
        made.mkdir()
        if kind == "emptyDir":
            made.chmod(0o777)
            continue
        if kind == "downwardAPI":  # only the engine mounts one, and the engine is scripted
            continue
        files = sources[source.get("secretName") or source.get("claimName") or source["name"]]
        if "items" in source:
            files = {item["path"]: files[item["key"]] for item in source["items"]}
        for name, text in files.items():
            (made / name).parent.mkdir(exist_ok=True)
            (made / name).write_text(text)
    return folders
