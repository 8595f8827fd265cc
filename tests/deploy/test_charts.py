"""What the charts render, and what they refuse."""

import dataclasses
import shutil
import tempfile
from pathlib import Path

import pytest

from deploy.generate import CHART, LIBRARY
from deploy.generate.__main__ import files
from proxy.config import Config
from proxy.config.sources import Sources
from tests.deploy.charts import (
    EVERYTHING,
    EXAMPLES,
    PROFILE,
    Refused,
    container,
    environment,
    helm,
    objects,
    pod_of,
    render,
    run,
    settings_map,
)


def pod_with(values=None, *flags, **options):
    return pod_of(render(values, *flags, **options)["Deployment/demo"])


@pytest.fixture(autouse=True)
def unread_profile_files(monkeypatch):
    """Their paths exist only in a pod."""
    monkeypatch.setattr("proxy.config.load_profiles", lambda paths: Config.profiles)


def config_of(made):
    """What the proxy reads from its variables and its mounted settings file."""
    pod = pod_of(made["Deployment/demo"])
    variables = environment(container(pod, "tokenmend"))
    with tempfile.NamedTemporaryFile("w") as file:
        if path := variables.get("TOKENMEND_CONFIG"):
            print(made[settings_map(pod)]["data"][Path(path).name], file=file, flush=True)
        return Config(**Sources({}, variables, Path(file.name)).values())


def test_generated_files_are_current():
    stale = [path.name for path, text in files() if path.read_text() != text]
    assert not stale, "run `python -m deploy.generate`, with helm on the path"


def test_lint():
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", LIBRARY)
    assert "0 chart(s) failed" in helm("lint", "--strict", values=EVERYTHING)


@pytest.mark.parametrize("example", [path.stem for path in EXAMPLES])
def test_an_example_points_the_proxy_at_its_engine(example):
    pod = pod_with(example=example)
    config, engine = config_of(render(example=example)), container(pod, "engine")
    name, scheme = example.split("-")
    assert (config.recover, config.hosted_tools) == (Config.recover, Config.hosted_tools)
    assert (config.engine, config.upstream) == (name, f"{scheme}://127.0.0.1:30000")
    config_file = {"ENGINE_CONFIG": "/etc/engine/config.yaml"} if name == "trtllm" else {}
    assert environment(engine) == {"ENGINE_PORT": "30000", "MODEL_DIR": str(config.model_dir), **config_file}
    assert any("grpc" in argument for argument in engine["args"]) == config.speaks_grpc


def test_the_trtllm_example_can_constrain_and_has_engine_series():
    made = render({"podAnnotations": {"a": "b"}}, example="trtllm-http")
    (template,) = (each["spec"]["template"] for each in made.values() if each["kind"] == "Deployment")
    assert (
        template["metadata"]["annotations"].items()
        >= {
            "a": "b",
            "tokenmend/engine-config": "enable_chunked_prefill: true\n"
            "guided_decoding_backend: xgrammar\nreturn_perf_metrics: true",
        }.items()
    )
    assert "--extra_llm_api_options=$(ENGINE_CONFIG)" in container(template["spec"], "engine")["args"]


@pytest.mark.parametrize("live", [True, False])
def test_settings_of_every_type_reach_the_proxy_unchanged(live):
    settings = {
        "max-body-bytes": 134217729,
        "keep-alive-secs": 0.5,
        "worker-id": str(2**64 - 1),
        "engine-parsers": False,
        "observe": True,
        "enable-message-hash": False,
        "forward-route": ["/a", "/b"],
        "capture-file": '/tmp/a "b": c',
        "profile-file": ["/mine.toml"],
        "model-dir": "/model/kimi",
        "engine": None,
        "recover": [],
    }
    sidecar = {"settings": settings, "profiles": {"acme.toml": PROFILE}, "drain": {"timeoutSeconds": 0}}
    made = render({"sidecar": sidecar | {"liveSettings": live}})
    assert dataclasses.asdict(config_of(made)) == dataclasses.asdict(
        Config(
            upstream="http://127.0.0.1:30000",
            listen="0.0.0.0:8000",
            metrics_listen="0.0.0.0:9090",
            drain_timeout_secs=0,
            max_body_bytes=134217729,
            keep_alive_secs=0.5,
            worker_id=2**64 - 1,
            engine_parsers="off",
            observe=True,
            forward_route=("/a", "/b"),
            capture_file=Path('/tmp/a "b": c'),
            profile_file=(Path("/mine.toml"), Path("/etc/tokenmend/profiles/acme.toml")),
            model_dir=Path("/model/kimi"),
            recover=(),
        )
    )


def test_the_engine_gets_large_numbers_in_full():
    assert container(pod_with(EVERYTHING), "engine")["args"][-4:] == [
        "--tp",
        "8",
        "--max-total-tokens",
        "4000000",
    ]


def test_the_sidecar_starts_after_other_init_containers_or_is_a_plain_container():
    native, plain = pod_with(EVERYTHING), pod_with(EVERYTHING, "--set=sidecar.native=false")
    assert [each["name"] for each in native["initContainers"]] == ["fetch", "tokenmend"]
    assert container(native, "tokenmend")["restartPolicy"] == "Always"
    assert [each["name"] for each in plain["containers"]] == ["engine", "tokenmend"]
    assert "restartPolicy" not in container(plain, "tokenmend")


def test_ports_and_times_follow_their_values():
    drain = {"delaySeconds": 7, "timeoutSeconds": 1000000, "engineExitSeconds": 20}
    made = render({"sidecar": {"port": 8443, "host": "::", "drain": drain}})
    pod = pod_of(made["Deployment/demo"])
    assert made["Service/demo"]["spec"]["ports"][0]["targetPort"] == 8443
    assert config_of(made).listen_address == ("::", 8443)
    assert pod["terminationGracePeriodSeconds"] == 1000027
    wait = container(pod, "engine")["lifecycle"]["preStop"]["exec"]["command"][-1]
    assert "SECONDS < 1000009" in wait
    assert "/dev/tcp/127.0.0.1/8443" in wait


def test_only_a_setting_that_needs_a_restart_changes_the_pod():
    live = {"disable-fixer": ["leaks"], "debug-port": 8001, "capture-file": "/tmp/c", "profile": "acme"}
    changed = {"sidecar": {"settings": live | {"observe": True}, "profiles": {"acme.toml": PROFILE}}}
    assert pod_with(changed) == pod_with()
    assert config_of(render(changed)).disable_fixer == ("leaks",)
    assert pod_with({"sidecar": {"settings": {"workers": 2}}}) != pod_with()


@pytest.mark.parametrize(
    "assignment",
    [
        "sidecar.model.subPath=qwen",
        "sidecar.image.tag=next",
        "modelVolume.persistentVolumeClaim.readOnly=true",
        "engine.extraArgs[0]=--model-path=/qwen",
        "engine.config.a=1",
        "podAnnotations.a=b",
        "sidecar.settings.api-key-file=/keys",
    ],
)
def test_a_pod_that_differs_has_settings_of_its_own(assignment):
    made = render(None, f"--set={assignment}")
    name = settings_map(pod_of(made["Deployment/demo"]))
    assert (name in made, name == settings_map(pod_with())) == (True, False)


@pytest.mark.parametrize(
    "sidecar",
    [
        {"settings": {"profile": "Kimi_K2.5", "disable-rewrite": ["call-ids, media"]}},
        {"settings": {"profile": "$(FAMILY)", "capture-file": "$(FILE)"}},
        {"settings": {"profile": "mine", "profile-file": ["/mine.toml"]}},
        {
            "settings": {"profile": "b"},
            "profiles": {
                "a.toml": "\ufeffname='a'\r\n",
                "b.toml": '# name = "qwen3"\n  "name" = "b" # ours\nextends = "a"\n[calls]\nname = "X"',
            },
        },
        {"settings": {"capture-file": "/data/c"}, "volumeMounts": [{"name": "d", "mountPath": "/data"}]},
        {"upstreamApiKey": {"secretName": "keys"}, "settings": {"allow-anonymous": True}},
        {"upstreamApiKey": {"secretName": "keys"}, "env": [{"name": "TOKENMEND_API_KEY", "value": "k"}]},
    ],
)
def test_what_the_proxy_accepts_is_not_refused(sidecar):
    assert container(pod_with({"sidecar": sidecar}), "tokenmend")


def test_the_stores_url_comes_from_a_secret():
    source = {"secretKeyRef": {"name": "valkey", "key": "url"}}
    variables = container(pod_with({"sidecar": {"storeUrl": {"secretName": "valkey"}}}), "tokenmend")["env"]
    assert {"name": "TOKENMEND_STORE_URL", "valueFrom": source} in variables


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("version = 1", "needs a name"),
        ('name = "qwen3"', "needs a name"),
        (PROFILE.replace("k2", "k22"), "k22"),
    ],
)
def test_a_profile_with_a_wrong_name_is_refused(text, named):
    with pytest.raises(Refused, match=named):
        render({"sidecar": {"profiles": {"acme.toml": text}}})


def test_an_old_cluster_needs_a_plain_container_and_gets_no_field_that_it_lacks():
    with pytest.raises(Refused, match=r"native needs Kubernetes 1\.29"):
        render(None, "--kube-version=v1.28.9-eks-1")
    new = render(None, "--kube-version=v1.29.0-gke.1")["PodDisruptionBudget/demo"]["spec"]
    old = render(None, "--kube-version=1.25", "--set=sidecar.native=false")["PodDisruptionBudget/demo"][
        "spec"
    ]
    assert new == old | {"unhealthyPodEvictionPolicy": "AlwaysAllow"} != old


def test_a_failed_probe_does_not_wait_for_a_drain():
    sidecar = container(
        pod_with(None, "--set=sidecar.startupProbe.terminationGracePeriodSeconds=9"), "tokenmend"
    )
    kinds = ("startup", "liveness", "readiness")
    assert [sidecar[f"{kind}Probe"].get("terminationGracePeriodSeconds") for kind in kinds] == [9, 5, None]


def test_the_usual_values_apply():
    node = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}}
    values = EVERYTHING | {"nameOverride": "kimi", "affinity": node | {"podAntiAffinity": {}}}
    made = render(values, "--set=service.nodePort=30080")
    deployment, service, test = made["Deployment/demo"], made["Service/demo"], made["Pod/demo-test"]["spec"]
    for each in (*made.values(), deployment["spec"]["template"]):
        assert each["metadata"]["labels"].items() >= {"owner": "7", "app.kubernetes.io/name": "kimi"}.items()
    assert (service["metadata"]["labels"]["c"], service["spec"]["ports"][0]["nodePort"]) == ("d", 30080)
    assert deployment["spec"]["minReadySeconds"] == 30
    assert (test["nodeSelector"], test["affinity"]) == (EVERYTHING["nodeSelector"], node)


def test_what_only_a_variable_can_say_stays_one():
    env = [{"name": "RANK", "value": "1"}, {"name": "TOKENMEND_LOG_LEVEL", "value": "error"}]
    settings = {"worker-id": "$(RANK)", "log-level": "debug"}
    sidecar = container(pod_with({"sidecar": {"env": env, "settings": settings}}), "tokenmend")
    assert {"TOKENMEND_WORKER_ID": "$(RANK)", "TOKENMEND_LOG_LEVEL": "debug"}.items() <= environment(
        sidecar
    ).items()

    own_file = {
        "env": [{"name": "TOKENMEND_CONFIG", "value": "/mine.toml"}],
        "settings": {"profile": "qwen3"},
    }
    variables = environment(container(pod_with({"sidecar": own_file}), "tokenmend"))
    assert (variables["TOKENMEND_CONFIG"], variables["TOKENMEND_PROFILE"]) == ("/mine.toml", "qwen3")


def test_a_pod_for_several_nodes():
    given = {"hostNetwork": True, "hostIPC": True, "schedulerName": "kai"}
    given["resourceClaims"] = [{"name": "fabric", "resourceClaimTemplateName": "fabric"}]
    ports, extra = [{"name": "bootstrap", "containerPort": 8998}], {"name": "exporter", "image": "exporter"}
    pod = pod_with(given | {"engine": {"ports": ports}, "extraContainers": [extra]})
    assert {key: pod[key] for key in given} == given
    assert (pod["dnsPolicy"], container(pod, "engine")["ports"]) == ("ClusterFirstWithHostNet", ports)
    assert container(pod, "exporter") == extra


def test_a_digest_replaces_the_tag():
    digest = "sha256:" + "0" * 64
    pod = pod_with({"sidecar": {"image": {"digest": digest, "tag": "1"}}})
    assert container(pod, "tokenmend")["image"] == f"registry.example.com/tokenmend@{digest}"


def test_selectors_take_the_server_pods_alone():
    made = render(EVERYTHING | {"podLabels": {"app.kubernetes.io/component": "mine"}})
    server = made["Deployment/demo"]["spec"]["template"]["metadata"]["labels"]
    for selector in (
        made["Service/demo"]["spec"]["selector"],
        made["Service/demo-metrics"]["spec"]["selector"],
        made["PodDisruptionBudget/demo"]["spec"]["selector"]["matchLabels"],
    ):
        assert selector.items() <= server.items()
        assert not selector.items() <= made["Pod/demo-test"]["metadata"]["labels"].items()
    scraped = made["ServiceMonitor/demo-metrics"]["spec"]["selector"]["matchLabels"]
    services = [name for name in made if name.startswith("Service/")]
    assert [name for name in services if scraped.items() <= made[name]["metadata"]["labels"].items()] == [
        "Service/demo-metrics"
    ]


@pytest.mark.parametrize(
    ("assignment", "named"),
    [
        ("replicas=2", "replicas"),
        ("engine.arg[0]=x", "'arg'"),
        ("engine.resources.limit.cpu=1", "'limit'"),
        ("sidecar.natve=false", "natve"),
        ("sidecar.enabled=false", "enabled"),
        ("sidecar.drain.timeout=1", "'timeout'"),
        ("sidecar.settings.profil=kimi-k2", "profil"),
        ("sidecar.settings.profile=kimi-k25", r'"kimi-k25" is not a choice.* kimi-k2\.5'),
        ("sidecar.settings.disable-fixer={leaks,coersion}", "coersion"),
        ("sidecar.settings.disable-rewrite={callids}", "callids"),
        ("sidecar.settings.forward-route={/v1/*}", "forward-route"),
        ("sidecar.settings.capture-file=~capture.jsonl", "not under /tmp"),
        ("sidecar.upstreamApiKey.secretName=keys", "anyone could use the engine's key"),
        ("sidecar.env[0].name=TOKENMEND_UPSTREAM_API_KEY", "anyone could use the engine's key"),
        ("service.nodePort=30080", "needs service.type"),
        ("sidecar.settings.log-level=verbose", "log-level"),
        ("sidecar.settings.workers=0", "workers"),
        ("sidecar.settings.workers=many", "workers"),
        ("sidecar.settings.api-key[0]=in-the-clear", "api-key"),
        ("sidecar.settings.store-url=redis://in-the-clear", "store-url"),
        ("sidecar.settings.listen=:1", "listen"),
        ("sidecar.profiles.acme=x", "acme"),
        ("sidecar.upstream=127.0.0.1:30000", "upstream"),
        ("sidecar.upstream=http://localhost:8000", "must all differ"),
        ("sidecar.settings.debug-port=9090", "must all differ"),
        ("sidecar.upstream=grpc://127.0.0.1:1,sidecar.settings.observe=true", "observe needs an HTTP engine"),
        ("engine.enabled=false", "set sidecar.upstream"),
        ("engine.image=", "engine.image is required"),
        ("prometheusRule.enabled=true", "needs serviceMonitor.enabled"),
        ("prometheusRule.disabledAlerts[0]=TokenmendDwn", "disabledAlerts"),
    ],
)
def test_a_mistake_is_refused_by_name(assignment, named):
    with pytest.raises(Refused, match=named):
        render(None, f"--set={assignment}")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("modelVolume.nfs.server=x", "no tokenmend image is published"),
        ("sidecar.image.repository=x", "modelVolume is required"),
        ("modelVolume.nfs.server=x,sidecar.image.repository=localhost:5000/tokenmend:1", "repository"),
    ],
)
def test_required_values_are_asked_for(given, message):
    with pytest.raises(Refused, match=message):
        run("helm", "template", CHART, f"--values={EXAMPLES[0]}", f"--set={given}")


@pytest.fixture
def own_chart(tmp_path):
    """The chart that docs/deploy.md shows, made from its code blocks."""
    page = (CHART.parents[2] / "docs/deploy.md").read_text()
    for block in page.split("```yaml\n# mine/")[1:]:
        name, _, text = block.partition("```")[0].partition("\n")
        (tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mine" / name).write_text(text)
    shutil.copytree(LIBRARY, tmp_path / "tokenmend" / LIBRARY.relative_to(CHART.parents[2]))
    run("helm", "dependency", "build", "--skip-refresh", tmp_path / "mine")
    return tmp_path / "mine"


def test_another_chart_gets_the_same_container(own_chart):
    theirs = pod_of(objects(run("helm", "template", "demo", own_chart))["Deployment/demo"])
    ours = pod_with({"sidecar": {"settings": {"engine": None}}})
    assert container(theirs, "tokenmend") == container(ours, "tokenmend")
    assert container(theirs, "engine")["lifecycle"] == container(ours, "engine")["lifecycle"]
    assert theirs["terminationGracePeriodSeconds"] == ours["terminationGracePeriodSeconds"]
    with pytest.raises(Refused, match="natve"):
        run("helm", "template", own_chart, "--set=tokenmend.natve=false")


def test_another_charts_pods_have_settings_of_their_own(own_chart):
    def name(*flags):
        made = objects(run("helm", "template", "demo", own_chart, *flags))
        mounted = settings_map(pod_of(made["Deployment/demo"]))
        assert mounted in made
        return mounted

    assert name() == name("--set=tokenmend.settings.profile=qwen3") != name("--set=image=another")

    # As 0.1.0 had it.
    file = own_chart / "templates/deployment.yaml"
    text = file.read_text().replace('"tokenmend-sidecar.pod" $pod', '"mine.pod" .')
    file.write_text(text.replace('configMap" $pod', 'configMap" .Subcharts.tokenmend'))
    assert name() == "ConfigMap/demo-tokenmend-profiles"


def test_a_chart_that_includes_no_configmap_keeps_its_settings(own_chart):
    flag = "--set=tokenmend.liveSettings=null,tokenmend.settings.profile=qwen3"
    made = objects(run("helm", "template", "demo", own_chart, flag))
    assert (list(made), config_of(made).profile) == (["Deployment/demo"], "qwen3")


def test_the_parents_scope_is_refused(own_chart):
    (own_chart / "templates/wrong.yaml").write_text('{{ include "tokenmend-sidecar.container" . }}')
    with pytest.raises(Refused, match=r"pass \.Subcharts\.NAME"):
        run("helm", "template", own_chart)
