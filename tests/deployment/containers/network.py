"""A bridge with a name server, and a network namespace on it for each container."""

import itertools
import signal
import subprocess
import threading
from pathlib import Path

from support import run, until

GATEWAY = "10.79.0.1"


class Network:
    def __init__(self, folder):
        self.numbers = itertools.count(2)
        self.lock = threading.Lock()
        run("mount", "-t", "tmpfs", "run", "/run")
        run("ip", "link", "set", "lo", "up")
        # Otherwise it would borrow the hardware address of a port, and change it when that goes.
        run("ip", "link", "add", "lan", "address", "02:00:00:00:00:01", "up", "type", "bridge")
        run("ip", "address", "add", f"{GATEWAY}/16", "dev", "lan")

        self.names, log = folder / "names", folder / "dnsmasq.log"
        self.names.touch()
        self.server = subprocess.Popen(
            ["dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"]
            + ["--local=/#/", f"--addn-hosts={self.names}", f"--listen-address={GATEWAY}"],
            stderr=log.open("w"),
        )
        until("the name server", lambda: "started" in log.read_text())
        # The tests' own commands look names up as a pod does.
        own = {"resolv.conf": resolv_conf("default"), "nsswitch.conf": "hosts: files dns\n"}
        for name, text in own.items():
            (folder / name).write_text(text)
            run("mount", "--bind", folder / name, Path("/etc") / name)

    def new_address(self):
        return "10.79.{}.{}".format(*divmod(next(self.numbers), 256))

    def plug_in(self, address):
        """Returns the name of a new namespace that has this address."""
        name, inside = f"net{next(self.numbers)}", "eth0"
        # It goes with the address, so that nobody's cache of neighbours is ever wrong.
        hardware = "02:00:" + ":".join(f"{int(byte):02x}" for byte in address.split("."))
        with self.lock:
            run("ip", "netns", "add", name)
        peer = ["peer", "name", inside, "address", hardware, "netns", name]
        run("ip", "link", "add", name, "up", "master", "lan", "type", "veth", *peer)
        run("ip", "-n", name, "address", "add", f"{address}/16", "dev", inside)
        for link in [inside, "lo"]:
            run("ip", "-n", name, "link", "set", link, "up")
        return name

    def unplug(self, name):
        run("ip", "link", "delete", name)
        run("ip", "netns", "delete", name)

    def publish(self, addresses):
        text = "".join(f"{address} {name}\n" for name, address in sorted(addresses.items()))
        if text != self.names.read_text():
            self.names.with_suffix(".new").write_text(text)
            self.names.with_suffix(".new").replace(self.names)
            self.server.send_signal(signal.SIGHUP)


def resolv_conf(namespace):
    search = f"{namespace}.svc.cluster.local svc.cluster.local cluster.local"
    return f"nameserver {GATEWAY}\nsearch {search}\noptions ndots:5\n"
