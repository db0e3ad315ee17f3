"""`make test-containers` starts these tests in namespaces of their own, which end with them."""

import itertools
import os
import shutil
from pathlib import Path

import pytest

from containers import Image
from control_plane import ControlPlane
from kubelet import Kubelet
from network import Network
from support import CHECKOUT, run

NAMESPACES = (f"team{number}" for number in itertools.count())


def pytest_configure(config):
    if os.getpid() != 1:
        raise pytest.UsageError("this is no sandbox. Run `make test-containers`")
    # A stand-in kubelet that has failed must fail its test.
    config.addinivalue_line("filterwarnings", "error::pytest.PytestUnhandledThreadExceptionWarning")


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """The tests' own `allot` is the image's too."""
    image = Image.load(os.environ["ALLOT_IMAGE"], tmp_path_factory.mktemp("image"))
    os.environ["KUBECTL"] = shutil.which("kubectl")
    folders = [image.root / "usr/local/bin", Path(__file__).parent / "bin", os.environ["PATH"]]
    os.environ["PATH"] = ":".join(map(str, folders))
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("ALLOT_", "HELM_")):
            del os.environ[name]
    os.environ["HOME"] = str(tmp_path_factory.mktemp("home"))
    return image


@pytest.fixture(scope="session")
def network(tmp_path_factory, image):
    return Network(tmp_path_factory.mktemp("network"))


@pytest.fixture(scope="session")
def api(tmp_path_factory, network):
    return ControlPlane(tmp_path_factory.mktemp("control-plane"))


@pytest.fixture
def kubelet(api, network, image, tmp_path, monkeypatch):
    """Of a new, restricted namespace, which is also that of `kubectl` and `helm`."""
    namespace, pods = next(NAMESPACES), tmp_path / "pods"
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ["enforce", "warn"]}
    api.call("api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}})
    for _ in range(6):
        api.add_volume("ReadWriteOnce")
    pods.mkdir()
    (tmp_path / "cluster-config").symlink_to(CHECKOUT / "cluster-config")
    monkeypatch.chdir(tmp_path)
    endpoints = ",".join(f"allot-{n}.allot.{namespace}.svc:7400" for n in range(3))
    for name, value in {
        "KUBECONFIG": api.write_kubeconfig(tmp_path / "kubeconfig", namespace),
        "NAMESPACE": namespace,
        "IMAGE": "allot:1",
        "PODS": pods,
        "ALLOT_ENDPOINTS": endpoints,
        "ALLOT_TLS_DIR": tmp_path / "certs/workers",
    }.items():
        monkeypatch.setenv(name, str(value))
    kubelet = Kubelet(api, network, {"allot:1": image, "allot:2": image}, namespace, pods)
    yield kubelet
    # It is shown if the test has failed.
    print(run("kubectl", "get", "pods,events"))
    for pod in kubelet.named(""):
        print(f"== {pod.name} at {pod.address}\n{pod.container.log()}")
    run("kubectl", "delete", "statefulsets,jobs", "--all")
    kubelet.stopping.set()
    kubelet.join()
    assert [pod.name for pod in kubelet.named("") if pod.restarts] == []
