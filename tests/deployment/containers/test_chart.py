"""What Helm and the API server make of the chart's values."""

import json

import pytest

from support import CHART, CHECKOUT, attempt, run

ALL_VALUES = {
    "image": "allot:1",
    "imagePullSecrets": [{"name": "registry"}],
    "replicas": 5,
    "tls": {"coordinatorSecret": "nodes", "adminSecret": "ops"},
    "storage": {"size": "1.5Ti", "className": "fast"},
    "spreadBy": "topology.kubernetes.io/zone",
    "nodeSelector": {"disk": "fast"},
    "tolerations": [{"key": "dedicated", "operator": "Exists"}],
    "resources": {"limits": {"memory": "8Gi"}},
    "settings": {
        "election_timeout": "1s",
        "hold_rules": 1,
        "log_format": "json",
        "snapshot_bytes": "1GiB",
        "snapshot_entries": 20_000_000,
    },
}


def admit(manifests):
    """A pod that is not "restricted" would get a warning."""
    flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-"]
    return run(
        "kubectl", "create", *flags, "--output=jsonpath={.spec.template}{'\\n'}", input=manifests
    )


def test_the_api_server_admits_the_defaults_and_the_workers(kubelet):
    assert "cluster" in admit(run("helm", "template", "allot", CHART, "--set=image=allot:1"))
    assert "nightly" in admit((CHECKOUT / "cluster-config/workers.yaml").read_text())


def test_every_value_reaches_the_pods_and_allot_takes_the_settings(kubelet):
    name = "a" * 48
    admitted = admit(run("helm", "template", name, CHART, "-f-", input=json.dumps(ALL_VALUES)))
    coordinator, founder = (json.loads(line)["spec"] for line in admitted.splitlines() if line)
    for key in ["imagePullSecrets", "nodeSelector", "tolerations"]:
        assert coordinator[key] == founder[key] == ALL_VALUES[key]
    secrets = [it["secret"]["secretName"] for it in coordinator["volumes"] if "secret" in it]
    assert secrets == ["nodes", "ops"]
    assert ALL_VALUES["spreadBy"] in json.dumps(coordinator["affinity"])
    settings = coordinator["containers"][0]["args"][-5:]
    assert "--snapshot-entries=20000000" in settings
    run(
        "allot",
        "serve",
        "--check",
        "--data-dir=unused",
        "--listen=127.0.0.1:0",
        *settings,
        "--tls-dir",
        run("allot", "certs", "--coordinator=127.0.0.1").strip(),
    )


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("allot", "image=", "`image` is not set"),
        ("allot", "replicas=2", "replicas"),
        ("allot", "replica=5", "replica"),
        ("allot", "found=no", "found"),
        ("allot", "storage.size=10GB", "size"),
        ("allot", "settings.id=1", "id"),
        ("al.lot", "replicas=3", "have no dot"),
        ("a" * 49, "replicas=3", "at most 48"),
    ],
)
def test_a_bad_value_is_named(name, value, cause):
    ended = attempt("helm", "template", name, CHART, "--set=image=allot:1", f"--set={value}")
    assert ended.returncode == 1
    assert cause in ended.stderr
