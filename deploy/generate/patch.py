"""The sidecar's part of the chart's own Deployment, as a patch for someone else's."""

import subprocess

import yaml

from deploy.generate import CHART

_HEADER = """\
# Adds tokenmend to a Deployment that runs an engine. Written by `python -m deploy.generate`: edit a copy.
#
#   1. Set the image. None is published: build the Dockerfile.
#   2. Replace 30000, in both places, with the engine's port, which must not be 8000 or 9090.
#   3. Replace `name: engine` with the name of your engine's container.
#   4. kubectl patch deployment NAME --patch-file FILE
#   5. Once it has rolled out, set the Service's targetPort to 8000.
"""
_VALUES = "sidecar.image.repository=registry.example.com/tokenmend,engine.image=unused"


def render() -> str:
    command = ["helm", "template", "patch", str(CHART), "--kube-version=1.29"]
    command += ["--show-only=templates/deployment.yaml", f"--set={_VALUES}"]
    command += ["--set=sidecar.model.volumeName=,sidecar.liveSettings=false,engine.sharedMemory="]
    pod = yaml.safe_load(subprocess.check_output(command))["spec"]["template"]["spec"]
    (engine,) = pod["containers"]
    added = {key: pod[key] for key in ("terminationGracePeriodSeconds", "initContainers", "volumes")}
    added["containers"] = [{key: engine[key] for key in ("name", "lifecycle")}]
    return _HEADER + yaml.safe_dump({"spec": {"template": {"spec": added}}}, sort_keys=False, width=240)
