"""Fixtures. Run the tests with `make test-python`, which installs the wheel first."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import allot
import pytest

from support import Home


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("ALLOT_", "AWS_", "AZURE_", "GOOGLE_")) and name != "ALLOT_WHEELS":
            monkeypatch.delenv(name)


@pytest.fixture
def client():
    with allot.local() as client:
        yield client


@pytest.fixture(scope="session")
def fresh_venv(tmp_path_factory):
    """It lies outside the checkout, and has the wheel and nothing else."""
    folder = tmp_path_factory.mktemp("venv")
    venv.create(folder, symlinks=True)
    (wheel,) = Path(os.environ["ALLOT_WHEELS"]).glob("*-abi3-manylinux*.whl")
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-index", wheel], check=True)
    return folder


@pytest.fixture
def home(fresh_venv):
    home = Home(fresh_venv)
    yield home
    home.end_all()


@pytest.fixture
def cluster(home, monkeypatch):
    """Three coordinators, which ALLOT_ENDPOINTS names."""
    dev = home.start("allot", "dev", "--port", "0", "--dir", "cluster")
    dev.says("\n")
    monkeypatch.setenv(*dev.out().strip().split("="))
    return dev
