"""The examples for large deployments select the right pods and ports."""

from smg.launch_router import parse_router_args

from tests.deploy.charts import container, helm, objects, pod_of, run, settings_map
from tests.deploy.examples import FOLDER, leader_worker_set


def template_of(release, *flags):
    deployment = objects(helm("template", release, *flags))[f"Deployment/{release}"]
    return deployment["spec"]["template"]


def port_of(pod):
    return container(pod, "tokenmend")["ports"][0]["containerPort"]


def test_only_the_leader_has_the_sidecar(tmp_path):
    made = objects(run("helm", "template", "big", leader_worker_set(tmp_path)))
    group, service = made["LeaderWorkerSet/big"]["spec"]["leaderWorkerTemplate"], made["Service/big-leader"]
    leader, worker = group["leaderTemplate"], group["workerTemplate"]
    assert port_of(leader["spec"]) == service["spec"]["ports"][0]["targetPort"]
    assert leader["metadata"]["labels"].items() < service["spec"]["selector"].items()
    assert "tokenmend" not in str(worker)
    assert settings_map(leader["spec"]) in made


def test_the_router_finds_the_sidecars_of_both_roles():
    router = objects((FOLDER / "prefill-decode/router.yaml").read_text())["Deployment/router"]
    flags = parse_router_args(container(pod_of(router), "smg")["args"])
    prefill, decode = (
        template_of(role, f"--values={FOLDER}/prefill-decode/{role}.yaml") for role in ("prefill", "decode")
    )
    for selector, own, other in (
        (flags.prefill_selector, prefill, decode),
        (flags.decode_selector, decode, prefill),
    ):
        assert selector.items() <= own["metadata"]["labels"].items()
        assert not selector.items() <= other["metadata"]["labels"].items()
        assert flags.service_discovery_port == port_of(own["spec"])
    port = prefill["metadata"]["annotations"][flags.bootstrap_port_annotation]
    assert f"--disaggregation-bootstrap-port={port}" in container(prefill["spec"], "engine")["args"]


def test_the_inference_pool_selects_the_sidecars():
    pool = objects((FOLDER / "inference-pool/pool.yaml").read_text())["InferencePool/kimi"]["spec"]
    template = template_of("kimi")
    assert pool["selector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
    assert pool["targetPorts"] == [{"number": port_of(template["spec"])}]
