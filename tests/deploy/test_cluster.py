"""The charts and the patch against a real Kubernetes API server."""

import json

import pytest

from deploy.generate import CHART, DEPLOY
from tests.deploy import examples
from tests.deploy.charts import (
    EVERYTHING,
    EXAMPLES,
    REQUIRED,
    Refused,
    container,
    helm,
    objects,
    pod_of,
    render,
    run,
    settings_map,
)
from tests.deploy.cluster import api_server

KINDS = "deployments,services,configmaps,poddisruptionbudgets,servicemonitors,prometheusrules"


def kubectl(*words, document=None):
    return run("kubectl", *words, stdin=json.dumps(document))


def get(*words):
    return json.loads(kubectl("get", "--output=json", *words))


def names_in(release):
    found = get(KINDS, f"--selector=app.kubernetes.io/instance={release}")["items"]
    return {f"{each['kind']}/{each['metadata']['name']}" for each in found}


def operator_kind(kind):
    """Stands in for one of the Prometheus Operator's definitions, and accepts any fields."""
    plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with api_server(folder) as kubeconfig, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(kubeconfig))
        patch.setenv("KUBECACHEDIR", str(folder / "cache"))
        for kind in ("ServiceMonitor", "PrometheusRule"):
            kubectl("create", "--filename=-", document=operator_kind(kind))
        kubectl("wait", "--for=condition=established", "crd", "--all")
        yield


def test_install_upgrade_roll_back_and_uninstall():
    notes = helm("install", "demo")
    assert "kubectl --namespace default port-forward service/demo 8000:8000" in notes
    first = pod_of(get("deployment/demo"))
    basic = {"Deployment/demo", "Service/demo", "PodDisruptionBudget/demo", settings_map(first)}
    assert names_in("demo") == basic

    notes = helm("upgrade", "demo", "--set=sidecar.native=false", values=EVERYTHING)
    assert "port-forward deployment/demo 8001" in notes
    monitoring = {"Service/demo-metrics", "ServiceMonitor/demo-metrics", "PrometheusRule/demo-alerts"}
    pod = pod_of(get("deployment/demo"))
    assert names_in("demo") == basic | monitoring | {"ConfigMap/demo-grafana", settings_map(pod)}
    assert [each["name"] for each in pod["containers"]] == ["engine", "tokenmend"]
    assert get(settings_map(pod))["data"].items() >= EVERYTHING["sidecar"]["profiles"].items()

    run("helm", "rollback", "demo")
    assert (names_in("demo"), pod_of(get("deployment/demo"))) == (basic, first)

    run("helm", "uninstall", "demo")
    assert names_in("demo") == set()


def test_an_upgrade_of_a_setting_leaves_the_pod_template_alone():
    helm("install", "live")
    before = get("deployment/live")
    changed = {"settings": {"disable-fixer": ["coercion"]}, "profiles": EVERYTHING["sidecar"]["profiles"]}
    helm("upgrade", "live", values={"sidecar": changed})
    after = get("deployment/live")
    assert (after["spec"], after["metadata"]["generation"]) == (
        before["spec"],
        before["metadata"]["generation"],
    )
    assert 'disable-fixer = ["coercion"]' in get(settings_map(pod_of(after)))["data"]["_settings.toml"]


def test_earlier_settings_stay_as_they_were_while_a_pod_mounts_them():
    def swap_to(profile):
        sidecar = {"model": {"subPath": profile}, "settings": {"profile": profile}}
        helm("upgrade", "--install", "swap", values={"sidecar": sidecar})
        return pod_of(get("deployment/swap"))

    kimi = swap_to("kimi-k2.5")
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "kimi"}, "spec": kimi}
    kubectl("create", "--filename=-", document=pod)
    unused, _, last = map(swap_to, ("qwen3", "glm-5", "gemma4"))
    assert 'profile = "kimi-k2.5"' in get(settings_map(kimi))["data"]["_settings.toml"]
    assert 'profile = "gemma4"' in get(settings_map(last))["data"]["_settings.toml"]
    assert settings_map(unused) not in names_in("swap")
    run("helm", "uninstall", "swap")
    assert names_in("swap") == set()


@pytest.mark.parametrize("example", [path.stem for path in EXAMPLES])
def test_an_example_installs(example):
    helm("install", example, example=example)
    assert container(pod_of(get("deployment", example)), "tokenmend")["restartPolicy"] == "Always"


@pytest.mark.parametrize("release", ["2.5-kimi", "k" * 53], ids=["digit and dot", "longest"])
def test_any_release_name_installs(release):
    helm("install", release, values=EVERYTHING)
    assert len(names_in(release)) == 8


def test_a_bare_pod_with_no_model_and_an_autoscaler_installs():
    values = {
        "replicaCount": None,
        "strategy": {"type": "Recreate"},
        "sidecar": {"native": False, "model": {"volumeName": ""}},
        "engine": {"sharedMemory": ""},
    }
    helm("install", "bare", values=values)
    kubectl("scale", "deployment/bare", "--replicas=3")
    helm("upgrade", "bare", values=values)
    assert get("deployment/bare")["spec"]["replicas"] == 3


def test_the_examples_for_large_deployments_are_accepted(tmp_path):
    leader_workers = objects(run("helm", "template", "big", examples.leader_worker_set(tmp_path)))
    templates = leader_workers["LeaderWorkerSet/big"]["spec"]["leaderWorkerTemplate"]
    for name in ("leader", "worker"):  # the API server has no LeaderWorkerSet, but can judge its pods
        pod = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": name}}
        kubectl("create", "--filename=-", document=pod | {"template": templates[f"{name}Template"]})
    for name in ("prefill", "decode"):
        helm("install", name, f"--values={examples.FOLDER}/prefill-decode/{name}.yaml")
    kubectl("create", f"--filename={examples.FOLDER}/prefill-decode/router.yaml")
    run("helm", "install", "front", CHART, f"--values={examples.FOLDER}/no-engine.yaml", REQUIRED[0])
    assert [each["name"] for each in pod_of(get("deployment/front"))["containers"]] == ["tokenmend"]


def test_the_sidecar_and_the_test_pod_meet_the_restricted_standard():
    kubectl("create", "namespace", "strict")
    kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=restricted")
    made = render(EVERYTHING, "--namespace=strict")
    kubectl("create", "--filename=-", document=made["Pod/demo-test"])

    spec = pod_of(made["Deployment/demo"]) | {
        "initContainers": [container(pod_of(made["Deployment/demo"]), "tokenmend")]
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "strict"}, "spec": spec}
    with pytest.raises(Refused, match=r'violates PodSecurity.*container "engine"'):
        kubectl("create", "--filename=-", document=pod)
    spec["containers"][0]["securityContext"] = spec["initContainers"][0]["securityContext"]
    kubectl("create", "--filename=-", document=pod)


def test_the_patch_adds_the_sidecar_and_keeps_the_rest():
    patch = (DEPLOY / "sidecar-patch.yaml").read_text()
    kubectl("create", "deployment", "mine", "--image=sglang", "--", "serve", "--port=30000")
    before = container(pod_of(get("deployment/mine")), "sglang")
    with pytest.raises(Refused, match="image: Required value"):
        kubectl("patch", "deployment/mine", f"--patch={patch}")

    renamed = f"--patch={patch.replace('name: engine', 'name: sglang')}"
    kubectl("patch", "deployment/mine", renamed)
    pod = pod_of(get("deployment/mine"))
    (engine,) = pod["containers"]
    assert "preStop" in engine.pop("lifecycle")
    assert engine == before
    assert container(pod, "tokenmend")["restartPolicy"] == "Always"
    assert pod["terminationGracePeriodSeconds"] == 340
    assert "no change" in kubectl("patch", "deployment/mine", renamed)
