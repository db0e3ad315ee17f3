"""Stands in for the kubelets and the name service of one namespace.

It runs each scheduled pod with the command, variables, mounts and probes that the API server has
for it, and reports back, so that the real controllers act on what the processes do.
"""

import base64
import re
import signal
import threading
import time
import urllib.request
from datetime import datetime, timezone

from containers import Container
from network import resolv_conf

TICK = 0.2


class Kubelet(threading.Thread):
    def __init__(self, api, network, images, namespace, folder):
        super().__init__(daemon=True)
        self.api, self.network, self.images = api, network, images
        self.namespace, self.folder = namespace, folder
        self.path = f"api/v1/namespaces/{namespace}"
        # Every pod that there has been, by uid.
        self.pods = {}
        # Pods whose names begin with one of these are not started yet.
        self.held = set()
        # The address that the next pod of a name gets, in place of a new one.
        self.next_address = {}
        self.names_are_stale = False
        self.stopping = threading.Event()
        self.start()

    def run(self):
        while not self.stopping.wait(TICK):
            listed = self.api.call(f"{self.path}/pods")["items"]
            scheduled = {it["metadata"]["uid"]: it for it in listed if it["spec"].get("nodeName")}
            for uid, manifest in scheduled.items():
                if uid not in self.pods:
                    self.pods[uid] = Pod(self, manifest)
                self.pods[uid].grace = manifest["metadata"].get("deletionGracePeriodSeconds")
            for uid in self.pods.keys() - scheduled.keys():
                self.pods[uid].grace = 0
            if not self.names_are_stale:
                self.network.publish(self.names())
        for pod in self.pods.values():
            pod.grace = 0
        for pod in self.pods.values():
            pod.join()

    def names(self):
        path = f"apis/discovery.k8s.io/v1/namespaces/{self.namespace}/endpointslices"
        names = {}
        for found in self.api.call(path)["items"]:
            service = found["metadata"]["labels"]["kubernetes.io/service-name"]
            for endpoint in found["endpoints"] or []:
                if endpoint["conditions"]["ready"] and "hostname" in endpoint:
                    name = f"{endpoint['hostname']}.{service}.{self.namespace}.svc.cluster.local"
                    names[name] = endpoint["addresses"][0]
        return names

    def named(self, prefix):
        """The pods that have been started, the oldest first."""
        pods = list(self.pods.values())
        return [pod for pod in pods if pod.name.startswith(prefix) and pod.container]

    def volume_of(self, claim):
        folder = self.folder / self.get("persistentvolumeclaims", claim)["spec"]["volumeName"]
        folder.mkdir(exist_ok=True)
        return folder

    def get(self, kind, name):
        return self.api.call(f"{self.path}/{kind}/{name}")


class Pod(threading.Thread):
    def __init__(self, kubelet, manifest):
        super().__init__(daemon=True)
        self.kubelet, self.metadata, self.spec = kubelet, manifest["metadata"], manifest["spec"]
        [self.wanted] = self.spec["containers"]
        self.name, self.uid = self.metadata["name"], self.metadata["uid"]
        self.path = f"{kubelet.path}/pods/{self.name}"
        self.folder = kubelet.folder / self.uid
        self.container, self.is_ready, self.restarts = None, False, 0
        # By the folder that each is mounted from.
        self.secrets = {}
        # Once the pod is deleted, the seconds that it has to stop.
        self.grace = None
        self.start()

    def run(self):
        while self.grace is None and self.name.startswith(tuple(self.kubelet.held)):
            time.sleep(TICK)
        if self.grace is None:
            self.live()
        while self.grace is None:
            time.sleep(TICK)
        if self.exists():
            self.kubelet.api.call(self.path, {"gracePeriodSeconds": 0}, "DELETE")

    def live(self):
        network = self.kubelet.network
        self.address = self.kubelet.next_address.pop(self.name, None) or network.new_address()
        netns, env = network.plug_in(self.address), self.environment()
        image = self.kubelet.images[self.wanted["image"]]
        container = Container(
            image,
            self.folder,
            host=self.name,
            netns=netns,
            resolv_conf=resolv_conf(self.kubelet.namespace),
            env=env,
            mounts=dict(map(self.mount, self.wanted["volumeMounts"])),
            user=self.spec["securityContext"]["runAsUser"],
        )
        words = self.wanted.get("command", image.config["Entrypoint"]) + self.wanted["args"]
        words = [re.sub(r"\$\((\w+)\)", lambda it: env.get(it[1], it[0]), word) for word in words]
        (self.kubelet.folder / self.name).unlink(missing_ok=True)
        (self.kubelet.folder / self.name).symlink_to(self.folder)
        while True:
            container.start(words)
            self.container = container
            self.report("Running", False)
            self.watch()
            self.stop()
            if self.grace is not None or self.spec["restartPolicy"] == "Never":
                break
            self.restarts += 1
        network.unplug(netns)
        self.report("Failed" if container.exit_code() else "Succeeded", False)

    def watch(self):
        """Returns when the container has ended, or must."""
        startup, liveness, readiness = (
            Probe(self, self.wanted.get(f"{kind}Probe"))
            for kind in ["startup", "liveness", "readiness"]
        )
        while self.grace is None and self.container.exit_code() is None:
            if startup.verdict is not True:
                if startup.ask() is False:
                    return
            elif liveness.ask() is False:
                return
            elif bool(readiness.ask()) != self.is_ready:
                self.report("Running", not self.is_ready)
            time.sleep(TICK)

    def stop(self):
        self.container.signal(signal.SIGTERM)
        began = time.monotonic()
        while self.container.exit_code() is None:
            grace = self.spec["terminationGracePeriodSeconds"] if self.grace is None else self.grace
            if time.monotonic() - began >= grace:
                self.container.signal(signal.SIGKILL)
            time.sleep(TICK / 4)

    def environment(self):
        env = {}
        for source in self.wanted["envFrom"]:
            env |= self.kubelet.get("configmaps", source["configMapRef"]["name"])["data"]
        for variable in self.wanted.get("env", []):
            if "value" in variable:
                env[variable["name"]] = variable["value"]
            else:
                field = variable["valueFrom"]["fieldRef"]["fieldPath"].removeprefix("metadata.")
                env[variable["name"]] = self.metadata[field]
        return env

    def mount(self, mount):
        [volume] = [it for it in self.spec["volumes"] if it["name"] == mount["name"]]
        if claim := volume.get("persistentVolumeClaim"):
            source = self.kubelet.volume_of(claim["claimName"])
        else:
            source = self.folder / volume["name"]
            source.mkdir(parents=True)
        if secret := volume.get("secret"):
            self.secrets[source] = secret
            self.sync_secrets()
        return mount["mountPath"], (source, mount.get("readOnly", False))

    def sync_secrets(self):
        """Each file is a link through `..data`, which is swapped to change them all at once."""
        for folder, secret in self.secrets.items():
            found = self.kubelet.get("secrets", secret["secretName"])
            version = folder / f"..{found['metadata']['resourceVersion']}"
            if version.exists():
                continue
            version.mkdir()
            for name, data in found["data"].items():
                (version / name).write_bytes(base64.b64decode(data))
                (version / name).chmod(secret["defaultMode"])
                if not (folder / name).is_symlink():
                    (folder / name).symlink_to(f"..data/{name}")
            (folder / "..new").symlink_to(version.name)
            (folder / "..new").replace(folder / "..data")

    def exists(self):
        found = self.kubelet.api.call(self.path)
        return found and found["metadata"]["uid"] == self.uid

    def report(self, phase, is_ready):
        now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
        ready = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": now}
        status = {"phase": phase, "podIP": self.address, "conditions": [ready]}
        if self.exists():
            self.kubelet.api.call(f"{self.path}/status", {"status": status}, "PATCH")
        self.is_ready = is_ready


class Probe:
    """Its verdict is None until it has succeeded, or has failed often enough in a row."""

    def __init__(self, pod, settings):
        self.settings, self.due, self.failures = settings, 0, 0
        self.verdict = None if settings else True
        if settings:
            get = settings["httpGet"]
            [port] = [it for it in pod.wanted["ports"] if it["name"] == get["port"]]
            self.url = f"http://{pod.address}:{port['containerPort']}{get['path']}"

    def ask(self):
        if self.settings and time.monotonic() >= self.due:
            self.due = time.monotonic() + self.settings["periodSeconds"]
            try:
                urllib.request.urlopen(self.url, timeout=self.settings["timeoutSeconds"]).close()
                self.verdict, self.failures = True, 0
            except OSError:
                self.failures += 1
                if self.failures >= self.settings["failureThreshold"]:
                    self.verdict = False
        return self.verdict
