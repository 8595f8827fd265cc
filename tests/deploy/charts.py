"""Runs helm, and picks objects out of what it renders."""

import json
import subprocess

import yaml

from deploy.generate import CHART

EXAMPLES = sorted((CHART / "examples").glob("*.yaml"))
REQUIRED = [
    "--set=sidecar.image.repository=registry.example.com/tokenmend",
    "--set=modelVolume.persistentVolumeClaim.claimName=weights",
]
PROFILE = 'version = 1\nname = "acme"\nextends = "kimi-k2"\n'
EVERYTHING = {
    "sidecar": {
        "settings": {"debug-port": 8001, "forward-route": ["/flush_cache"], "max-body-bytes": 134217728},
        "profiles": {"acme.toml": PROFILE},
        "model": {"subPath": "kimi"},
        "apiKey": {"secretName": "keys"},
        "upstreamApiKey": {"secretName": "keys", "key": "engine"},
        "tls": {"secretName": "certificate"},
        "env": [{"name": "HF_HUB_OFFLINE", "value": "1"}],
        "volumeMounts": [{"name": "extra", "mountPath": "/extra"}],
    },
    "engine": {
        "extraArgs": ["--tp", 8, "--max-total-tokens", 4000000],
        "env": [{"name": "NCCL_DEBUG", "value": "WARN"}],
        "envFrom": [{"secretRef": {"name": "hub"}}],
        "livenessProbe": {"exec": {"command": ["true"]}},
        "volumeMounts": [{"name": "extra", "mountPath": "/extra"}],
    },
    "imagePullSecrets": [{"name": "registry"}],
    "serviceAccountName": "engine",
    "podLabels": {"team": "inference"},
    "podAnnotations": {"note": "a: b"},
    "podSecurityContext": {"fsGroup": 1000},
    "nodeSelector": {"gpu": "h200"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    "initContainers": [{"name": "fetch", "image": "fetcher"}],
    "volumes": [{"name": "extra", "emptyDir": {}}],
    "service": {"type": "NodePort", "port": 443, "annotations": {"a": "b"}, "labels": {"c": "d"}},
    "commonLabels": {"owner": "7"},
    "minReadySeconds": 30,
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "prometheusRule": {"enabled": True},
    "grafanaDashboard": {"enabled": True},
}


class Refused(Exception):
    pass


def run(*argv, stdin=None, **options):
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise Refused(done.stdout + done.stderr)
    return done.stdout


def helm(*words, values=None, example="sglang-http"):
    """Runs a helm command on the installable chart, with an example and the values that it lacks."""
    files = [f"--values={CHART}/examples/{example}.yaml", "--values=-"]
    return run("helm", *words, CHART, *files, *REQUIRED, stdin=json.dumps(values or {}))


def objects(manifests):
    return {
        f"{each['kind']}/{each['metadata']['name']}": each for each in yaml.safe_load_all(manifests) if each
    }


def render(values=None, *flags, example="sglang-http"):
    return objects(helm("template", "demo", *flags, values=values, example=example))


def pod_of(deployment):
    return deployment["spec"]["template"]["spec"]


def settings_map(pod):
    (name,) = (volume["configMap"]["name"] for volume in pod["volumes"] if "configMap" in volume)
    return f"ConfigMap/{name}"


def container(pod, name):
    (found,) = (
        each for each in (pod.get("initContainers") or []) + pod["containers"] if each["name"] == name
    )
    return found


def environment(container):
    return {variable["name"]: variable["value"] for variable in container.get("env", [])}
