"""The chart and the patch on a real kubelet. The tests share one release, since a pod is slow to start."""

import json
import time

import pytest

from deploy.generate import DEPLOY
from proxy import __version__
from tests.cluster.release import (
    IMAGE,
    KEY,
    PODS,
    Pod,
    apply,
    get,
    let_load,
    new_pod,
    one_reply,
    pod_names,
    set_key,
    streaming,
    until,
    upgrade,
)
from tests.deploy.charts import Refused, run

GRACE_SECS = 340  # the pod's, which a fault used to wait out
QWEN = [
    "--set=sidecar.settings.profile=qwen3",
    '--set-json=engine.env=[{"name":"PYTHONPATH","value":"/scripted"},{"name":"FAMILY","value":"qwen"}]',
]
KILL = "kill -KILL $(cat cgroup.procs)"


@pytest.fixture(scope="module", autouse=True)
def release():
    run("node-run", "mkdir", "-p", "/srv/weights")
    run("kubectl", "apply", f"--filename={PODS}/weights.yaml")
    apply("configmap", "engine", f"--from-file={PODS}/engine.py")
    set_key(KEY)


@pytest.fixture
def loading():
    """The release's only pod, whose engine has not loaded."""
    let_load("kimi", False)
    upgrade()
    if "serving" in (pod := new_pod()).log("engine"):
        run("kubectl", "delete", "pod", pod.name)
        pod = new_pod()
    return pod


@pytest.fixture
def serving():
    """The release's only pod, which serves Kimi."""
    let_load("kimi")
    upgrade()
    run("kubectl", "rollout", "status", "deployment/kiln", "--timeout=10m")
    until(lambda: len(pod_names()) == 1)
    pod = Pod(*pod_names())
    pod.refresh()
    until(lambda: one_reply() == "kimi" and "reload_failing 0" in pod.metrics())
    return pod


def seconds_to_delete(pod):
    began = time.monotonic()
    run("kubectl", "delete", "pod", pod.name)
    print(f"deleted in {(secs := time.monotonic() - began):.0f} s")
    return secs


def test_the_budget_lets_a_drain_take_a_pod_that_loads(loading):
    until(lambda: loading.status()["phase"] == "Running")  # a pending pod may always be evicted
    until(lambda: get("pdb/kiln")["status"]["expectedPods"] == 1)
    assert get("pdb/kiln")["status"]["disruptionsAllowed"] == 0
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": loading.name}}
    url = f"/api/v1/namespaces/default/pods/{loading.name}/eviction?dryRun=All"
    assert "Success" in run("kubectl", "create", f"--raw={url}", "--filename=-", stdin=json.dumps(eviction))


def test_a_pod_that_is_deleted_while_it_loads_goes_soon(loading):
    assert seconds_to_delete(loading) < GRACE_SECS / 2


def test_a_model_swap_and_its_rollback_spoil_no_stream(serving, tmp_path):
    def goes_on_serving(pod, family):
        pod.refresh()
        reloads, enough = pod.events("reloaded"), outcomes().total() + 20
        until(lambda: outcomes().total() > enough)
        assert (set(outcomes()) - {"kimi", family}, pod.events("reloaded")) == (set(), reloads)

    let_load("qwen", False)
    with streaming(tmp_path / "outcomes") as outcomes:
        upgrade(*QWEN)
        qwen = new_pod(serving)
        goes_on_serving(serving, "kimi")
        # What would replace the old pod, if it were evicted now, has its settings too.
        assert 'profile = "kimi-k2.5"' in get("configmap", serving.config_map())["data"]["_settings.toml"]
        let_load("qwen")
        until(serving.is_gone)

        let_load("kimi", False)
        run("helm", "rollback", "kiln")
        new_pod(qwen)
        goes_on_serving(qwen, "qwen")
        let_load("kimi")
        until(qwen.is_gone)
        before = outcomes()["kimi"]
        until(lambda: outcomes()["kimi"] > before)
    print(dict(outcomes()))
    assert set(outcomes()) == {"kimi", "qwen"}, run("kubectl", "events")


def test_this_release_serves_and_passes_helm_test(serving):
    assert f'version="{__version__}"' in serving.metrics()
    assert "Succeeded" in run("helm", "test", "kiln")


def test_a_live_setting_and_a_new_key_restart_nothing(serving):
    def has_changed(name):
        return any(name in each["changed"] for each in serving.events("reloaded"))

    before = serving.sidecar()["containerID"]
    upgrade("--set=sidecar.settings.keep-alive-secs=7")
    serving.refresh()
    began = time.monotonic()
    until(lambda: has_changed("keep-alive-secs"))
    print(f"delivered in {time.monotonic() - began:.0f} s")
    try:
        set_key("second-key")
        serving.refresh()
        until(lambda: has_changed("api-key"))
        until(lambda: one_reply() == "HTTP 401")
        assert one_reply(key="second-key") == "kimi"
    finally:
        set_key(KEY)
    assert (pod_names(), serving.sidecar()["containerID"]) == ({serving.name}, before)


def test_a_typo_is_refused_or_outlived(serving):
    with pytest.raises(Refused, match='"kimi-k25" is not a choice'):
        upgrade("--set=sidecar.settings.profile=kimi-k25")

    profiles = {"acme.toml": 'name = "acme"\nreasonning = ["<a>", "</a>"]'}  # only the proxy can tell
    upgrade(f"--set-json=sidecar.profiles={json.dumps(profiles)}")
    serving.refresh()
    until(lambda: "reload_failing 1" in serving.metrics())
    serving.restart_by(KILL)
    assert serving.events("started_on_last_good")
    until(lambda: "reload_failing 1" in serving.metrics())
    assert one_reply(serving.status()["podIP"] + ":8000") == "kimi"


def test_a_hung_proxy_is_restarted_soon(serving):
    secs, _ = serving.restart_by("kill -STOP $(cat cgroup.procs)")
    print(f"killed after {secs:.0f} s")
    assert secs < GRACE_SECS * 2 / 3  # the liveness probe is patient for about 70 s of it
    assert serving.status()["containerStatuses"][0]["restartCount"] == 0


def test_running_out_of_memory_shows_as_a_restart_of_the_container(serving):
    """The alert reads that count, since no process is left to count a worker's death."""
    _, reason = serving.restart_by("echo 8M >memory.max")
    assert reason == "OOMKilled"
    assert "tokenmend_worker_restarts_total 0" in serving.metrics()


def test_a_sidecar_restarts_although_a_rollback_has_deleted_its_configmap(serving):
    run("kubectl", "delete", "configmap", serving.config_map())
    serving.refresh()
    serving.restart_by(KILL)
    assert one_reply(serving.status()["podIP"] + ":8000") == "kimi"


def test_a_patched_deployment_starts_and_goes_soon_while_it_loads():
    run("helm", "uninstall", "kiln", "--ignore-not-found")
    run("kubectl", "apply", "--filename=-", stdin=(PODS / "plain.yaml").read_text().replace("IMAGE", IMAGE))
    patch = (DEPLOY / "sidecar-patch.yaml").read_text().replace("registry.example.com", "localhost")
    patch = patch.replace("failureThreshold: 120", "failureThreshold: 600")
    run("kubectl", "patch", "deployment/plain", f"--patch={patch}")
    run("kubectl", "scale", "deployment/plain", "--replicas=1")
    pod = new_pod(selector="app=plain")
    run("kubectl", "delete", "deployment/plain", "--cascade=background")
    assert seconds_to_delete(pod) < GRACE_SECS / 2
