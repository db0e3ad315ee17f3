"""The wheel, its types, and its manual."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import allot

from support import CHECKOUT, write


def examples(page):
    return re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


def test_the_wheel_works_where_the_checkout_is_not(home):
    write({"in/a": "one two"})
    job = """import allot, os
print(*[it.value for it in allot.local().map("j", os.path.getsize, allot.files("in/*"))])"""
    steps = """
        mount -t tmpfs none "$1" && test ! -e "$1/Makefile" &&
        python -c "$2" && allot run words --files 'in/*' -- wc -w
    """
    hidden = ["unshare", "--map-root-user", "--mount", "sh", "-c", steps, "sh", CHECKOUT, job]
    assert home.start(*hidden).ends() == "7\n2\n"


def test_the_command_leaves_no_signal_ignored(home):
    write({"in/a": ""})
    command = ["allot", "run", "j", "--files", "in/*", "--", "grep", "SigIgn", "/proc/self/status"]
    ignored = int(home.start(*command).ends().split()[1], 16)
    assert ignored & (1 << 12 | 1 << 24) == 0, "SIGPIPE or SIGXFSZ is ignored"


def test_the_command_adds_no_locale(home):
    write({"in/a": ""})
    command = ["allot", "run", "j", "--files", "in/*", "--", "env"]
    variables = home.start(*command, env={"PATH": f"{home.venv}/bin:/usr/bin"}).ends()
    assert "ALLOT_PART=a" in variables and "LC_CTYPE" not in variables


def test_the_stubs_match_the_module():
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "allot._native"], check=True)


def test_mypy_knows_what_each_source_gives_the_function():
    write(
        {
            "job.py": """import allot, pathlib
def of_path(path: pathlib.Path) -> int: return 1
client = allot.local()
client.map("j", of_path, allot.files("*"))
client.map("j", of_path, allot.keys(["a"]))
client.start_scan("q", 1, task_marks=1)
client.start_scan("q", 1, task_mark=1)
"""
        }
    )
    mypy = subprocess.run(
        [sys.executable, "-m", "mypy", "job.py"], capture_output=True, text=True, check=False
    )
    assert re.findall(r"job.py:(\d+): error", mypy.stdout) == ["5", "7"], mypy.stdout


def test_everything_public_has_a_docstring():
    public = {name: getattr(allot, name) for name in allot.__all__}
    for name, kind in list(public.items()):
        for member, value in inspect.getmembers(kind) if inspect.isclass(kind) else []:
            is_own = not member.startswith("_") and not hasattr(Exception, member)
            if is_own and (callable(value) or inspect.isdatadescriptor(value)):
                public[f"{name}.{member}"] = value
    assert [name for name, value in public.items() if not value.__doc__] == []
    assert "Client.hold_ref" in public


def test_the_examples_in_the_manual_run(home, cluster):
    write({"docs/a.md": "one two", "in/a.txt": "one two", "in/b.txt": "three", "east/2024": ""})
    os.mkdir("west")
    # The one with a model is only compiled, since it downloads that.
    blocks = examples("README.md") + examples("docs/python.md")
    assert len(blocks) > 4
    for block in blocks:
        compile(block, "the manual", "exec")
        if "SentenceTransformer" not in block:
            Path("example.py").write_text(block)
            home.start("python", "example.py").ends()
