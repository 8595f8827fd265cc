"""A real API server on loopback. It has no nodes, so it validates and stores pods but runs none."""

import contextlib
import json
import os
import secrets
import subprocess

import trustme

from tests.command import eventually
from tests.deploy.charts import Refused, run
from tests.support.sockets import free_port


@contextlib.contextmanager
def api_server(folder):
    """Yields the path of its kubeconfig."""
    authority, token, port = trustme.CA(), secrets.token_hex(), free_port()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    url, store, peer = f"https://127.0.0.1:{port}", *(f"http://127.0.0.1:{free_port()}" for _ in range(2))
    kubeconfig = folder / "kubeconfig"
    kubeconfig.touch(0o600)
    kubeconfig.write_text(
        json.dumps(
            {
                "clusters": [{"name": "t", "cluster": {"server": url, "certificate-authority": "ca.pem"}}],
                "users": [{"name": "t", "user": {"token": token}}],
                "contexts": [{"name": "t", "context": {"cluster": "t", "user": "t"}}],
                "current-context": "t",
            }
        )
    )
    commands = [
        f"etcd --listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peer}"
        f" --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}",
        f"kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1"
        f" --secure-port={port} --tls-cert-file=server.pem --tls-private-key-file=key.pem"
        " --token-auth-file=tokens.csv --authorization-mode=RBAC --endpoint-reconciler-type=none"
        f" --service-cluster-ip-range=10.0.0.0/24 --service-account-issuer={url}"
        " --service-account-key-file=key.pem --service-account-signing-key-file=key.pem"
        " --disable-admission-plugins=ServiceAccount",
    ]
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        processes = []
        for command in commands:
            start = subprocess.Popen(command.split(), cwd=folder, stdout=log, stderr=log)
            processes.append(stack.enter_context(start))
            stack.callback(start.kill)

        def ready():
            assert all(each.poll() is None for each in processes), (folder / "log").read_text()[-3000:]
            with contextlib.suppress(Refused):
                return run(
                    "kubectl", "get", "--raw=/readyz", env=os.environ | {"KUBECONFIG": str(kubeconfig)}
                )

        eventually(ready, 120)
        yield kubeconfig
