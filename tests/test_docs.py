"""Runs the manual's Python examples in a pytest of their own, as a user would.

A page's blocks make one module, with the page's line numbers. A YAML block that starts with `# NAME.yaml` is that file.
"""

import os
import re
from pathlib import Path

from tests.support.pytests import run_pytest
from tools import binaries, reference

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "docs/testing.md",
    ROOT / "docs/simulate.md",
    ROOT / "docs/races.md",
    ROOT / "docs/recipes.md",
]


def blocks(text, language):
    return re.finditer(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def module_of(text):
    source = ""
    for block in blocks(text, "python"):
        source += "\n" * (text.count("\n", 0, block.start(1)) - source.count("\n")) + block[1]
    return source


def test_every_python_example_runs(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    tests = []
    for page in PAGES:
        text, module = page.read_text(), f"test_{page.stem.lower()}.py"
        (tmp_path / module).write_text(source := module_of(text))
        tests += [f"{module}::{name}" for name in re.findall(r"^(?:async )?def (test_\w+)", source, re.MULTILINE)]
        for block in blocks(text, "yaml"):
            if name := re.match(r"# ([\w-]+\.yaml)\n", block[1]):
                (tmp_path / name[1]).write_text(block[1])
    path = os.pathsep.join(
        [*(str(Path(binaries.path(name)).parent) for name in ("kubectl", "helm")), os.environ["PATH"]]
    )
    result = run_pytest(tmp_path, "-rp", "--ignore=examples", PATH=path, KUBETTE_SEEDS="10")
    assert result.returncode == 0, result.stdout + result.stderr
    assert len(tests) == len(set(tests)), "a test hides an earlier one of its name"
    assert [test for test in tests if f"PASSED {test}" not in result.stdout] == []


def test_the_reference_is_that_of_the_code():
    assert reference.PAGE.read_text() == reference.page(), "run python -m tools.reference"


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def test_every_link_between_the_pages_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if section and target.exists() else ()
            if not target.exists() or (section and section not in map(anchor, headings)):
                broken.append(f"{page.name}: {path}#{section}")
    assert broken == []
