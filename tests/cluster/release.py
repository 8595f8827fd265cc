"""The chart's release on the node, and ways to look at its pods and to hurt them."""

import contextlib
import json
import subprocess
import time
from collections import Counter
from pathlib import Path

from deploy.generate import CHART
from proxy import __version__
from tests.deploy.charts import Refused, run

PODS = Path(__file__).with_name("pods")
IMAGE = f"localhost/tokenmend:{__version__}"
KEY = "first-key"
SERVERS = "app.kubernetes.io/component=server"
PATIENCE_SECS = 600  # an emulated node on a busy machine


def until(probe):
    deadline = time.monotonic() + PATIENCE_SECS
    while not (found := probe()):
        assert time.monotonic() < deadline, run("kubectl", "describe", "pods")
        time.sleep(2)
    return found


def get(*words):
    return json.loads(run("kubectl", "get", "--output=json", *words))


def apply(kind, *words):
    made = run("kubectl", "create", kind, *words, "--dry-run=client", "--output=json")
    run("kubectl", "apply", "--filename=-", stdin=made)


def set_key(key):
    apply("secret", "generic", "keys", f"--from-literal=api-key={key}")


def upgrade(*flags):
    files = [f"--values={CHART}/examples/sglang-http.yaml", f"--values={PODS}/scripted.yaml"]
    run("helm", "upgrade", "--install", "kiln", CHART, *files, f"--set=engine.image={IMAGE}", *flags)


def let_load(family, may=True):
    """The scripted engine loads until its family's file is in the model's folder."""
    run("node-run", *(["touch"] if may else ["rm", "-f"]), f"/srv/weights/{family}")


def service_address():
    return get("service/kiln")["spec"]["clusterIP"] + ":8000"


def one_reply(address=None, key=KEY):
    """The family of the model that gave a right reply, or the fault."""
    words = ["python3", "-", address or service_address(), key, "1", "1"]
    return run("node-run", *words, stdin=(PODS / "streams.py").read_text()).strip()


@contextlib.contextmanager
def streaming(log):
    """Yields a function that counts the outcomes so far. At the end, the running streams finish."""
    command = ["node-run", "python3", "-", service_address(), KEY, "4", "2000"]
    with (PODS / "streams.py").open() as script, log.open("w") as out:
        process = subprocess.Popen(command, stdin=script, stdout=out)
    try:
        yield lambda: Counter(log.read_text().splitlines())
    finally:
        run("node-run", "touch", "/tmp/stop")
        status = process.wait(PATIENCE_SECS)
        run("node-run", "rm", "/tmp/stop")
    assert status == 0


def pod_names(selector=SERVERS):
    return {each["metadata"]["name"] for each in get("pods", f"--selector={selector}")["items"]}


def new_pod(*others, selector=SERVERS):
    """Once its engine has begun to load."""
    (name,) = until(lambda: pod_names(selector) - {each.name for each in others})
    pod = Pod(name)
    until(lambda: "loading" in pod.log("engine"))
    return pod


class Pod:
    def __init__(self, name):
        self.name = name

    def status(self):
        return get("pod", self.name)["status"]

    def sidecar(self):
        return self.status()["initContainerStatuses"][0]

    def config_map(self):
        volumes = get("pod", self.name)["spec"]["volumes"]
        return next(each["configMap"]["name"] for each in volumes if each["name"] == "tokenmend-profiles")

    def is_ready(self):
        return any(
            (each["type"], each["status"]) == ("Ready", "True") for each in self.status()["conditions"]
        )

    def is_gone(self):
        return not run("kubectl", "get", "pod", self.name, "--ignore-not-found")

    def log(self, container="tokenmend"):
        with contextlib.suppress(Refused):
            return run("kubectl", "logs", self.name, "-c", container)
        return ""

    def events(self, name):
        records = (json.loads(line) for line in self.log().splitlines() if line.startswith("{"))
        return [each for each in records if each["event"] == name]

    def metrics(self):
        script = r'exec 3<>"/dev/tcp/$0/9090"; printf "GET /metrics HTTP/1.0\r\n\r\n" >&3; cat <&3'
        return run("node-run", "bash", "-ec", script, self.status()["podIP"])

    def refresh(self):
        """Any change to a pod makes the kubelet deliver its files at once."""
        run("kubectl", "annotate", "pod", self.name, "--overwrite", f"tokenmend/refresh={time.time()}")

    def in_cgroup(self, script):
        """Runs a script on the node, in the folder of the sidecar's cgroup."""
        container = self.sidecar()["containerID"].partition("://")[2]
        run("node-run", "sh", "-ec", f'cd "$(find /sys/fs/cgroup -name {container})"; {script}')

    def restart_by(self, script):
        """Returns the seconds until the sidecar ended, and the reason, once the pod serves again."""
        before, began = self.sidecar()["restartCount"], time.monotonic()
        self.in_cgroup(script)

        def ending():
            now = self.sidecar()
            return now["state"].get("terminated") or (
                (now["restartCount"] > before or "waiting" in now["state"])
                and now["lastState"].get("terminated")
            )

        reason = until(ending)["reason"]  # read at once, since the kubelet may collect the dead container
        secs = time.monotonic() - began
        until(lambda: (now := self.sidecar())["restartCount"] > before and now["ready"] and self.is_ready())
        return secs, reason
