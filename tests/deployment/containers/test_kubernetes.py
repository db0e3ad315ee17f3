"""The chart under Kubernetes' own controllers, with the commands of docs/kubernetes.md."""

import json
import shutil
import signal
import socket
import ssl
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from containers import Image
from support import CHART, Writer, attempt, follow, healthy, run, status, until

COORDINATORS = ["allot-0", "allot-1", "allot-2"]


@pytest.fixture
def writer(kubelet):
    """Writes to a cluster that was installed as the guide says."""
    follow("Install the cluster")
    writer = Writer()
    yield writer
    writer.stop()


def finish(writer):
    writer.goes_on()
    writer.stop()
    writer.assert_all_are_kept()


def pod(kubelet, name):
    return kubelet.named(name)[-1]


def names_with(role):
    return [node["address"].split(".")[0] for node in status()["nodes"] if node["role"] == role]


def upgrade(*values):
    run("helm", "upgrade", "allot", CHART, "--reuse-values", *(f"--set={it}" for it in values))


def last_founder_says(kubelet, count):
    until("a founder", lambda: len(kubelet.named("allot-found")) == count)
    founder = pod(kubelet, "allot-found").container
    assert founder.process.wait() == 0
    return founder.log().splitlines()[-1]


def evict(kubelet, name, **options):
    """Returns whether the disruption budget allowed it."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    try:
        path = f"{kubelet.path}/pods/{name}/eviction"
        return bool(kubelet.api.call(path, eviction | {"deleteOptions": options}))
    except urllib.error.HTTPError as error:
        assert error.code == 429
        return False


@pytest.mark.parametrize(
    "order",
    [
        ["allot-found", "allot-2", "allot-0", "allot-1"],
        ["allot-1", "allot-2", "allot-found", "allot-0"],
        ["allot-0", "allot-1", "allot-2", "allot-found"],
    ],
    ids=" ".join,
)
def test_a_first_start_in_any_order(kubelet, order):
    kubelet.held = set(order)
    installing = ThreadPoolExecutor().submit(follow, "Install the cluster")
    for name in order:
        assert not any(it.is_ready for it in kubelet.named("allot-") if it.name in COORDINATORS)
        kubelet.held = kubelet.held - {name}
        until(name, lambda name=name: kubelet.named(name) and pod(kubelet, name).container.log())
    installing.result()
    assert last_founder_says(kubelet, 1) == "the cluster is ready"
    assert len({pod(kubelet, name).spec["nodeName"] for name in COORDINATORS}) == 3
    finish(Writer())


def test_a_rolling_restart_fails_no_call(kubelet, writer, monkeypatch):
    before = healthy()
    monkeypatch.setenv("IMAGE", "allot:2")
    follow("Upgrade")
    for name in COORDINATORS:
        old, new = kubelet.named(name)
        assert (old.container.exit_code(), new.wanted["image"]) == (0, "allot:2")
    assert last_founder_says(kubelet, 2) == "the cluster exists already"
    assert healthy()["members"] == before["members"]
    finish(writer)
    assert writer.failures == []


def test_a_leader_comes_back_with_a_new_address_and_no_other_is_evicted_meanwhile(kubelet, writer):
    [leader], followers = names_with("leader"), names_with("follower")
    old, kubelet.held = pod(kubelet, leader), {leader}
    until("an eviction", lambda: evict(kubelet, leader))
    old.join()
    writer.goes_on()
    assert not evict(kubelet, followers[0])

    kubelet.held = set()
    until("a second eviction", lambda: evict(kubelet, followers[0]))
    assert pod(kubelet, leader).address != old.address
    until("its successor", lambda: len(kubelet.named(followers[0])) == 2)
    healthy()
    finish(writer)
    assert writer.failures == []


def test_two_pods_swap_addresses_while_the_name_server_lags(kubelet, writer):
    [leader], swapped = names_with("leader"), names_with("follower")
    addresses = [pod(kubelet, name).address for name in swapped]
    kubelet.names_are_stale, kubelet.held = True, set(swapped)
    kubelet.next_address = dict(zip(swapped, reversed(addresses), strict=True))
    run("kubectl", "delete", "pod", *swapped)
    kubelet.held = set()
    log = pod(kubelet, leader).container.log
    until("both wrong nodes", lambda: log().count("reached the wrong node") >= 2)

    kubelet.names_are_stale = False
    healthy()
    assert [pod(kubelet, name).address for name in swapped] == addresses[::-1]
    until("readiness", lambda: all(pod(kubelet, name).is_ready for name in COORDINATORS))
    finish(writer)


def certificate_of(pod):
    tls = ssl.create_default_context(cafile="certs/workers/ca.crt")
    tls.load_cert_chain("certs/workers/tls.crt", "certs/workers/tls.key")
    host = f"{pod.name}.allot.{pod.kubelet.namespace}.svc"
    with tls.wrap_socket(socket.create_connection((host, 7400)), server_hostname=host) as stream:
        return stream.getpeercert(binary_form=True)


def test_renewed_certificates_are_taken_up_with_no_restart(kubelet, writer):
    follow("Renew the certificates")
    renewed = ssl.PEM_cert_to_DER_cert(Path("certs/coordinators/tls.crt").read_text())
    for name in COORDINATORS:
        [only] = kubelet.named(name)
        assert certificate_of(only) != renewed
        only.sync_secrets()
        until("the new certificate", lambda only=only: certificate_of(only) == renewed)
    run("kubectl", "exec", "allot-0", "--", "allot", "status", "--wait=1m")
    finish(writer)
    assert writer.failures == []


def lose_volume(kubelet, name):
    count = len(kubelet.named(name))
    run("kubectl", "delete", "pvc", f"data-{name}", "--wait=false")
    run("kubectl", "delete", "pod", name)
    until("an empty node", lambda: len(kubelet.named(name)) > count)
    until("its answer", lambda: name in names_with("uninitialized"))


def test_a_lost_volume_is_replaced_as_the_guide_says(kubelet, writer):
    before = healthy()
    follow("Replace a lost volume")
    after = healthy()
    assert after["cluster_id"] == before["cluster_id"]
    [new] = [member for member in after["members"] if member not in before["members"]]
    assert new["address"].startswith("allot-2.") and len(after["members"]) == 3

    # The new member is now needed for every write.
    kubelet.held = {"allot-0"}
    run("kubectl", "delete", "pod", "allot-0")
    finish(writer)


def test_no_reinstall_founds_a_second_cluster_and_a_backup_is_the_way_out(kubelet, writer):
    cluster_id = healthy()["cluster_id"]
    writer.stop()
    follow("Back up")
    for lost in range(3):
        if lost:
            lose_volume(kubelet, f"allot-{lost - 1}")
        run("helm", "uninstall", "allot", "--wait")
        until("no pod", lambda: not kubelet.get("pods", "")["items"])
        run("helm", "install", "allot", CHART, "--set=image=allot:1")
        assert last_founder_says(kubelet, 2 + lost) == "the cluster exists already"
        assert status()["cluster_id"] == cluster_id
        until(
            "the empty nodes",
            lambda n=lost: sorted(names_with("uninitialized")) == COORDINATORS[:n],
        )
        if lost < 2:
            until("a leader", lambda: names_with("leader"))
            writer.assert_all_are_kept()
    assert attempt("allot", "scan", "start", "late", "--replicas=1").returncode == 1

    follow("Restore")
    assert healthy()["cluster_id"] != cluster_id
    writer.assert_all_are_kept()


def test_a_fourth_coordinator_joins_and_leaves(kubelet, writer):
    follow("Add a coordinator")
    [new] = [it for it in healthy()["members"] if it["address"].startswith("allot-3.")]
    assert new["votes"]
    run("kubectl", "exec", "allot-0", "--", "allot", "member", "remove", new["id"])
    upgrade("replicas=3")
    pod(kubelet, "allot-3").join()
    assert len(healthy()["members"]) == 3
    finish(writer)
    assert writer.failures == []


CLEAN = """#!/bin/sh
touch "/data/begun/$(uname -n).$(basename "$1")"
until [ -e /data/go ]; do sleep 0.1; done
tr a-z A-Z <"$1"
"""


def workers_image(image, folder):
    """This machine's programs, with `clean` and the `allot` that a user would copy in."""
    for path in ["root/etc", "root/usr", "bin"]:
        (folder / path).mkdir(parents=True)
    shutil.copy(image.root / "usr/local/bin/allot", folder / "bin")
    (folder / "bin/clean").write_text(CLEAN)
    (folder / "bin/clean").chmod(0o755)
    borrowed = {path: path for path in ["/usr", "/bin", "/lib", "/lib64"] if Path(path).exists()}
    config = {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "WorkingDir": "/", "Entrypoint": []}
    return Image(folder / "root", config, borrowed | {"/usr/local/bin": folder / "bin"})


def test_the_example_job_bears_preemption(kubelet, image, tmp_path):
    follow("Install the cluster")
    kubelet.images["registry.example.com/my-workers:1"] = workers_image(image, tmp_path / "image")
    kubelet.api.add_volume("ReadWriteMany")
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"metadata": {"name": "nightly-data"}, "spec": spec}
    kubelet.api.call(f"{kubelet.path}/persistentvolumeclaims", claim)
    run("kubectl", "wait", "pvc/nightly-data", "--for=jsonpath={.status.phase}=Bound")
    data, inputs = kubelet.volume_of("nightly-data"), {f"{n}.txt": f"text {n}" for n in range(40)}
    for folder in ["in", "begun"]:
        (data / folder).mkdir()
    for name, text in inputs.items():
        (data / "in" / name).write_text(text)

    def busy_workers():
        running = [pod for pod in kubelet.named("nightly") if pod.container.exit_code() is None]
        busy = [pod for pod in running if any((data / "begun").glob(f"{pod.name}.*"))]
        return len(busy) == 3 and busy

    job = ThreadPoolExecutor().submit(follow, "Run workers")
    for is_deaf in [False, True]:
        victim = until("three busy workers", busy_workers)[-1]
        if is_deaf:
            victim.container.signal(signal.SIGSTOP)
        assert evict(kubelet, victim.name, gracePeriodSeconds=1 if is_deaf else 30)
        victim.join()
        assert victim.container.exit_code() == 128 + (signal.SIGKILL if is_deaf else signal.SIGTERM)
    until("the last successor", busy_workers)
    (data / "go").touch()
    job.result()
    assert "failed" not in json.loads(run("kubectl", "get", "job/nightly", "-ojson"))["status"]
    outputs = {path.name: path.read_text() for path in (data / "out").iterdir()}
    assert outputs == {name: text.upper() for name, text in inputs.items()}
    commits = run("allot", "scan", "wait", "nightly", "--json").splitlines()
    parts = [task["part"] for commit in commits for task in json.loads(commit)["tasks"]]
    assert sorted(parts) == sorted(inputs)
