"""The services of cluster-config/compose.yaml, as Compose itself reads them."""

import contextlib
import json
import signal
import subprocess

from containers import Container
from network import GATEWAY
from support import CHECKOUT, Writer, follow, healthy, run


@contextlib.contextmanager
def compose_up(image, network, volumes, folder):
    file = CHECKOUT / "cluster-config/compose.yaml"
    services = json.loads(run("docker-compose", "-f", file, "config", "--format=json"))["services"]
    addresses = {name: network.new_address() for name in services}
    network.publish({f"{name}.compose.test": address for name, address in addresses.items()})
    containers, forwarders = {}, []
    for name, service in services.items():
        mounts = {it["target"]: volumes / it["source"] for it in service.get("volumes", [])}
        mounts |= {path: folder / name / "tmpfs" for path in service.get("tmpfs", [])}
        for source in mounts.values():
            source.mkdir(parents=True, exist_ok=True)
        containers[name] = Container(
            image,
            folder / name,
            host=name,
            netns=network.plug_in(addresses[name]),
            # As under Docker, only the containers can look up the services' names.
            resolv_conf=f"nameserver {GATEWAY}\nsearch compose.test\n",
            env=service["environment"],
            mounts={path: (source, False) for path, source in mounts.items()},
        )
        containers[name].start(image.config["Entrypoint"] + service["command"])
        for port in service.get("ports", []):
            near = f"TCP-LISTEN:{port['published']},bind={port['host_ip']},fork,reuseaddr"
            far = f"TCP:{addresses[name]}:{port['target']}"
            forwarders.append(subprocess.Popen(["socat", near, far]))
    try:
        yield containers
    finally:
        for name, container in containers.items():
            container.signal(signal.SIGTERM)
            container.process.wait()
            print(f"== {name}\n{container.log()}")
        for forwarder in forwarders:
            forwarder.terminate()
            forwarder.wait()


def test_the_cluster_serves_this_machine_and_outlives_its_containers(
    image, network, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").symlink_to(CHECKOUT / "docs")
    with compose_up(image, network, tmp_path, tmp_path / "first") as containers:
        assert containers["found"].process.wait() == 0
        assert "docs/kubernetes.md" in follow("Use it")
        before, writer = healthy(), Writer()
        [leader] = [node["address"] for node in before["nodes"] if node["role"] == "leader"]
        containers[f"node{int(leader[-1]) + 1}"].signal(signal.SIGKILL)
        writer.goes_on()
        writer.stop()
    with compose_up(image, network, tmp_path, tmp_path / "second") as containers:
        assert containers["found"].process.wait() == 0
        assert "the cluster exists already" in containers["found"].log()
        assert healthy()["members"] == before["members"]
        writer.assert_all_are_kept()
