"""Runs an image's program as a container engine would: as process 1 and as the image's user, with
no capabilities, and with nothing to see but the image and its mounts."""

import contextlib
import json
import os
import shlex
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from support import run


@dataclass
class Image:
    root: Path
    config: dict
    # Folders of this machine that count as part of the image, by their path in it.
    borrowed: dict = field(default_factory=dict)

    @classmethod
    def load(cls, archive, folder):
        run("tar", "--extract", "--file", archive, "--directory", folder)
        [manifest] = json.loads((folder / "manifest.json").read_text())
        root = folder / "root"
        root.mkdir()
        for layer in manifest["Layers"]:
            run("tar", "--extract", "--no-same-owner", "--file", folder / layer, "-C", root)
        return cls(root, json.loads((folder / manifest["Config"]).read_text())["config"])


class Container:
    """`mounts` has the source of each path, and whether it is read-only."""

    def __init__(self, image, folder, *, host, netns, resolv_conf, env, mounts, user=None):
        self.folder, root = folder, folder / "root"
        folder.mkdir(parents=True, exist_ok=True)
        run("cp", "--archive", "--link", image.root, root)
        (root / "etc/resolv.conf").write_text(resolv_conf)
        user = str(user or image.config["User"].split(":")[0])
        words = ["ip", "netns", "exec", netns, "bwrap", "--unshare-user", "--uid", user]
        words += ["--gid", user, "--cap-drop", "ALL", "--unshare-pid", "--as-pid-1"]
        words += ["--unshare-uts", "--hostname", host, "--bind", root, "/"]
        words += ["--proc", "/proc", "--dev", "/dev"]
        borrowed = {path: (source, True) for path, source in image.borrowed.items()}
        for path, (source, is_read_only) in (borrowed | mounts).items():
            words += ["--ro-bind" if is_read_only else "--bind", source, path]
        words += ["--remount-ro", "/", "--chdir", image.config["WorkingDir"], "--clearenv"]
        for name, value in (dict(it.split("=", 1) for it in image.config["Env"]) | env).items():
            words += ["--setenv", name, value]
        self.words = [str(word) for word in words]
        (folder / "exec").write_text(f'exec {shlex.join(self.words)} -- "$@"\n')

    def start(self, command):
        reader, writer = os.pipe()
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [*self.words, "--info-fd", str(writer), "--", *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[writer],
            )
        os.close(writer)
        with open(reader) as info:
            self.pid = json.load(info)["child-pid"]

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            if self.exit_code() is None:
                os.kill(self.pid, number)

    def exit_code(self):
        return self.process.poll()

    def log(self):
        return (self.folder / "log").read_text()
