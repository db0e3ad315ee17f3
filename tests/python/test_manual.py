"""Follows the manual as a reader would, and checks its links.

The `sh` and `python` blocks of a page run in order, in one shell. Every command must succeed,
unless the next line prints its exit status. A `text` block is what the block before it prints, with
`...` for anything that is left out.
"""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)

# A block is skipped if every line of it builds or installs Allot, which the Makefile has done.
BUILDS = ("make ", "cargo ", "pip ", "python3 -m venv ")

# What may differ from the page: a job's time, who leads, and Bash's notice of a killed process.
VARIES = {r"in \d+\.\ds\b": "in TIME", r"\b(leader|follower)\b": "ROLE", r".*: +\d+ Killed .*": ""}

# In these namespaces a page's fixed ports are free, and no process outlives its shell.
APART = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


@dataclass
class Step:
    language: str
    code: str
    shown: str | None = None

    def builds(self):
        return all(line.startswith(BUILDS) for line in self.code.splitlines())


def steps_of(page):
    steps = []
    for language, body in FENCED.findall((CHECKOUT / page).read_text()):
        if language == "text":
            assert steps[-1].shown is None, f"no command prints this:\n{body}"
            steps[-1].shown = body
        else:
            assert language in ("sh", "python"), f"this would go untested:\n{body}"
            steps.append(Step(language, body))
    return [step for step in steps if not step.builds()]


def script_of(steps, folder):
    """Each step prints to a file of its own, and so does what it leaves in the background."""
    script = f"set -e -o pipefail\n{shutil.which('ip')} link set lo up\n"
    for number, step in enumerate(steps):
        code = step.code.replace('\necho "exit status $?"', ' || echo "exit status $?"')
        if step.language == "python":
            (folder / f"step_{number}.py").write_text(code)
            code = f"python3 '{folder}/step_{number}.py'\n"
        script += f"{{\n{code}}} >'{folder}/step_{number}.out' 2>&1\n"
    return script


def matches(shown, printed):
    def plain(text):
        for pattern, replacement in VARIES.items():
            text = re.sub(pattern, replacement, text)
        return " ".join(text.split())

    pattern = ".*".join(re.escape(piece.strip()) for piece in plain(shown).split("..."))
    return re.fullmatch(pattern, plain(printed)) is not None


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/how-it-works.md"])
def test_the_commands_print_what_the_page_shows(page, home, tmp_path):
    shutil.copytree(CHECKOUT / "examples", "checkout/examples")
    programs = Path("checkout/target/release")
    programs.mkdir(parents=True)
    for name in ("allot", "allot-sql"):
        (programs / name).symlink_to(Path(os.environ["ALLOT_WHEELS"]).with_name(name))

    steps = steps_of(page)
    assert any(step.shown for step in steps)
    script = tmp_path / "page.sh"
    script.write_text(script_of(steps, tmp_path))
    shell = home.start(*APART, "bash", script, cwd="checkout")
    try:
        shell.ends()
    finally:
        outputs = [tmp_path / f"step_{number}.out" for number in range(len(steps))]
        printed = [output.read_text() for output in outputs if output.exists()]
        # pytest shows this if the test fails.
        for step, text in zip(steps, printed, strict=False):
            print(f"{step.code}--- printed:\n{text}")

    for step, text in zip(steps, printed, strict=True):
        assert step.shown is None or matches(step.shown, text), (
            f"{step.code}--- the page shows:\n{step.shown}--- but it printed:\n{text}"
        )


def prose_of(page):
    return FENCED.sub("", page.read_text())


def anchors_of(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """The file and the anchor of each relative link."""
    for link in re.findall(r"\]\(([^)\s]+)\)", prose_of(page)):
        if not re.match(r"\w+:", link):
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert not broken, "\n".join(broken)


def test_the_index_lists_every_page():
    listed = {target.name for target, _ in links_of(CHECKOUT / "docs/README.md")}
    assert {page.name for page in PAGES} - listed == {"README.md"}
