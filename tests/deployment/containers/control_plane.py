"""A real API server, scheduler and controller manager, with machines and volumes that exist only
as their objects."""

import json
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request

from network import GATEWAY
from support import run, until

SERVER = "https://127.0.0.1:6443"
MACHINES = 4
# Not those that would find the machines silent, and evict their pods.
CONTROLLERS = (
    "statefulset,job,endpointslice,disruption,garbagecollector,serviceaccount,"
    "persistentvolume-binder,pvc-protection"
)


class ControlPlane:
    def __init__(self, folder):
        self.folder, self.token = folder, secrets.token_hex()
        self.ca = folder / "apiserver.crt"
        (folder / "tokens").write_text(f"{self.token},admin,admin,system:masters\n")
        # Any key will do to sign the tokens of service accounts.
        run("allot", "certs", "--dir", folder / "signing", "--client", "key")
        key = folder / "signing/key/tls.key"
        self.spawn("etcd", f"--data-dir={folder}/etcd")
        self.spawn(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            f"--advertise-address={GATEWAY}",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder}/tokens",
            f"--service-account-key-file={key.with_suffix('.crt')}",
            f"--service-account-signing-key-file={key}",
            f"--service-account-issuer={SERVER}",
            "--service-cluster-ip-range=10.80.0.0/24",
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        until("the API server", self.is_up)
        config = self.write_kubeconfig(folder / "kubeconfig", "default")
        flags = [f"--kubeconfig={config}", "--leader-elect=false", "--secure-port=0"]
        self.spawn("kube-scheduler", *flags)
        self.spawn("kube-controller-manager", f"--controllers={CONTROLLERS}", *flags)
        for name in (f"machine{number}" for number in range(MACHINES)):
            metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
            room = {"cpu": "64", "memory": "256Gi", "pods": "110"}
            self.call("api/v1/nodes", {"metadata": metadata, "status": {"capacity": room}})

    def spawn(self, program, *flags):
        with (self.folder / f"{program}.log").open("w") as log:
            subprocess.Popen([program, *flags], stdout=log, stderr=log)

    def is_up(self):
        try:
            self.tls = ssl.create_default_context(cafile=self.ca)
            return self.call("api/v1/namespaces/default")
        except OSError:
            return False

    def write_kubeconfig(self, path, namespace):
        cluster = {"server": SERVER, "certificate-authority": str(self.ca)}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": context}],
        }
        path.write_text(json.dumps(config))
        return path

    def add_volume(self, access_mode):
        spec = {
            "capacity": {"storage": "10Gi"},
            "accessModes": [access_mode],
            "hostPath": {"path": "/unused"},
        }
        self.call("api/v1/persistentvolumes", {"metadata": {"generateName": "v"}, "spec": spec})

    def call(self, path, body=None, method=None):
        """Returns None if there is no such object."""
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        request = urllib.request.Request(
            f"{SERVER}/{path}",
            data=body and json.dumps(body).encode(),
            headers={
                "Authorization": f"Bearer {self.token}",
                "Content-Type": f"application/{kind}",
            },
            method=method,
        )
        try:
            with urllib.request.urlopen(request, context=self.tls) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise
            return None
