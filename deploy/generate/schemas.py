"""The charts' values schemas. They reject unknown keys; Kubernetes' own types are left to the API server."""

from typing import Any

import yaml

from deploy.generate import CHART
from proxy.config import SETTINGS
from proxy.config.schema import Setting, route_path

Schema = dict[str, Any]

# Other parts of the pod depend on these, so they have values of their own.
_OWN_VALUES = {"upstream", "listen", "metrics_listen", "drain_timeout_secs", "tls_cert", "tls_key"}

_DRAFT = {"$schema": "http://json-schema.org/draft-07/schema#"}
_TEXT: Schema = {"type": "string"}
_SWITCH: Schema = {"type": "boolean"}
_OBJECT: Schema = {"type": "object"}
_OBJECTS: Schema = {"type": "array", "items": _OBJECT}
_LABELS: Schema = {"type": "object", "additionalProperties": _TEXT}
_PORT: Schema = {"type": "integer", "minimum": 1, "maximum": 65535}
_COUNT_OR_PERCENT: Schema = {"type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+%$"}
_PULL_POLICY: Schema = {"enum": ["Always", "IfNotPresent", "Never"]}


def library() -> Schema:
    secret = _all_of(secretName=_TEXT, key=_matching(r"[-._a-zA-Z0-9]+"))
    timings = {
        "initialDelaySeconds": _at_least(0),
        **dict.fromkeys(("periodSeconds", "timeoutSeconds", "failureThreshold"), _at_least(1)),
    }
    restarting = _some_of(**timings, terminationGracePeriodSeconds=_at_least(1))
    settings = {
        setting.key: _setting(setting)
        for setting in SETTINGS.values()
        if setting.name not in _OWN_VALUES and not setting.secret
    }
    needed = _all_of(
        image=_all_of(
            repository=_matching(r"(([^\s@]+/)?[^\s/:@]+)?"),
            tag=_TEXT,
            digest=_matching("(sha256:[0-9a-f]{64})?"),
            pullPolicy=_PULL_POLICY,
        ),
        native=_SWITCH,
        upstream=_matching(r"(https?|grpcs?)://[^\s@?#]+"),
        host={"enum": ["0.0.0.0", "::"]},
        port=_PORT,
        metricsPort=_PORT,
        model=_all_of(volumeName=_TEXT, subPath=_TEXT, mountPath=_matching("/.+")),
        apiKey=secret,
        upstreamApiKey=secret,
        tls=_all_of(secretName=_TEXT),
        drain=_all_of(delaySeconds=_at_least(0), timeoutSeconds=_at_least(0), engineExitSeconds=_at_least(5)),
    )
    needed["properties"] |= {
        "settings": _some_of(**settings),
        "liveSettings": _SWITCH,
        **dict.fromkeys(("adminApiKey", "storeUrl"), _some_of(**secret["properties"])),
        "profiles": {**_LABELS, "propertyNames": _matching(r"[a-zA-Z0-9][-._a-zA-Z0-9]*\.toml")},
        "resources": _resources(),
        "securityContext": _OBJECT,
        **dict.fromkeys(("startupProbe", "livenessProbe"), restarting),
        "readinessProbe": _some_of(**timings),
        **dict.fromkeys(("env", "volumeMounts"), _OBJECTS),
        # Helm adds the first, and a parent chart's `condition` reads the second.
        "global": _OBJECT,
        "enabled": _SWITCH,
    }
    return _DRAFT | needed


def chart() -> Schema:
    arguments = {"type": "array", "items": {"type": ["string", "number"]}}
    (group,) = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    alerts = {"type": "array", "items": {"enum": [rule["alert"] for rule in group["rules"]]}}
    return _DRAFT | _some_of(
        sidecar={"type": "object", "properties": {"enabled": False}},
        modelVolume={"type": "object", "maxProperties": 1},
        engine=_some_of(
            enabled=_SWITCH,
            image=_TEXT,
            imagePullPolicy=_PULL_POLICY,
            command={"type": "array", "items": _TEXT},
            args=arguments,
            extraArgs=arguments,
            resources=_resources(),
            sharedMemory=_TEXT,
            **dict.fromkeys(("env", "envFrom", "ports", "volumeMounts"), _OBJECTS),
            **dict.fromkeys(
                ("config", "securityContext", "startupProbe", "livenessProbe", "lifecycle"), _OBJECT
            ),
        ),
        replicaCount={"type": ["integer", "null"], "minimum": 0},
        strategy=_some_of(
            type={"enum": ["RollingUpdate", "Recreate"]},
            rollingUpdate=_some_of(maxSurge=_COUNT_OR_PERCENT, maxUnavailable=_COUNT_OR_PERCENT),
        ),
        progressDeadlineSeconds=_at_least(1),
        fullnameOverride=_matching("([a-z]([-a-z0-9]{0,53}[a-z0-9])?)?"),
        nameOverride=_matching("([a-zA-Z0-9]([-._a-zA-Z0-9]{0,61}[a-zA-Z0-9])?)?"),
        minReadySeconds=_at_least(0),
        service=_some_of(
            type={"enum": ["ClusterIP", "NodePort", "LoadBalancer"]},
            port=_PORT,
            nodePort=_PORT | {"type": ["integer", "null"]},
            labels=_LABELS,
            annotations=_LABELS,
        )
        | {"required": ["type", "port"]},
        podDisruptionBudget=_all_of(enabled=_SWITCH, maxUnavailable=_COUNT_OR_PERCENT),
        serviceMonitor=_all_of(enabled=_SWITCH, interval=_matching("([0-9]+(ms|s|m|h))+"), labels=_LABELS),
        prometheusRule=_all_of(enabled=_SWITCH, labels=_LABELS, disabledAlerts=alerts),
        grafanaDashboard=_all_of(enabled=_SWITCH, labels=_LABELS),
        **dict.fromkeys(
            ("serviceAccountName", "runtimeClassName", "priorityClassName", "schedulerName"), _TEXT
        ),
        **dict.fromkeys(("hostNetwork", "hostIPC"), _SWITCH),
        **dict.fromkeys(("commonLabels", "podLabels", "podAnnotations", "nodeSelector"), _LABELS),
        **dict.fromkeys(("podSecurityContext", "affinity", "global"), _OBJECT),
        **dict.fromkeys(("imagePullSecrets", "initContainers", "extraContainers", "volumes"), _OBJECTS),
        **dict.fromkeys(("tolerations", "topologySpreadConstraints", "resourceClaims"), _OBJECTS),
    )


def _setting(setting: Setting) -> Schema:
    """null unsets what an earlier values file set."""
    if setting.is_list:
        text = _matching(r"[^\s?#*:]*[^\s?#*:/]/*") if setting.check is route_path else _TEXT
        return {"type": ["array", "null"], "items": {"enum": [*setting.choices]} if setting.choices else text}
    if setting.choices:
        # YAML reads a bare on or off as a boolean, and the proxy accepts that.
        switches = [word == "on" for word in ("on", "off") if word in setting.choices]
        return {"enum": [*setting.choices, *switches, None]}
    if setting.kind not in (int, float):
        return {"type": ["boolean" if setting.kind is bool else "string", "null"]}
    bounds = {"minimum": setting.at_least, "maximum": setting.at_most}
    return {
        "type": ["integer" if setting.kind is int else "number", "string", "null"],
        # Text holds a number too large for Helm's floats, or a $(VARIABLE).
        "pattern": r"^([0-9]+(\.[0-9]+)?|\$\(\w+\))$",
        **{key: bound for key, bound in bounds.items() if bound is not None},
    }


def _resources() -> Schema:
    return _some_of(requests=_OBJECT, limits=_OBJECT, claims=_OBJECTS)


def _some_of(**properties: Schema) -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def _all_of(**properties: Schema) -> Schema:
    return _some_of(**properties) | {"required": list(properties)}


def _at_least(minimum: int) -> Schema:
    return {"type": "integer", "minimum": minimum}


def _matching(pattern: str) -> Schema:
    return {"type": "string", "pattern": f"^{pattern}$"}
