"""Rules for the source as a whole, which neither ruff, mypy nor import-linter can hold alone."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def imports():
    """Every import, type-only and function-level ones too."""
    return grimp.build_graph("kubette", include_external_packages=True, cache_dir=None)


def distribution(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def test_what_is_imported_is_declared_and_nothing_else(imports):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = {distribution(each) for each in project["dependencies"]}
    extras = project["optional-dependencies"]
    optional = {distribution(each) for extra in extras.keys() - {"dev"} for each in extras[extra]}
    external = {name for name in imports.modules if name.partition(".")[0] not in {"kubette", *sys.stdlib_module_names}}
    external -= {"compression"}  # standard from Python 3.14, and backports.zstd before
    installed = {**packages_distributions(), "backports": ["backports.zstd"]}
    providers = {name: {distribution(each) for each in installed.get(name, [name])} for name in external}
    # Whoever uses the pytest plugin has pytest.
    assert [name for name, each in providers.items() if not each & (required | optional)] == ["pytest"]
    # zoneinfo finds tzdata by itself.
    assert required - set().union(*providers.values()) == {"tzdata"}


def test_no_import_cycle_has_more_than_three_modules(imports):
    modules = [name for name in imports.modules if name.startswith("kubette")]
    reached = {name: imports.find_upstream_modules(name) for name in modules}
    cycles = {
        frozenset({name, *(other for other in reached[name] if name in reached.get(other, ()))}) for name in modules
    }
    assert [sorted(cycle) for cycle in cycles if len(cycle) > 3] == []


def test_no_test_module_imports_another():
    for path in (ROOT / "tests").rglob("*.py"):
        assert not re.search(r"^\s*(from|import) tests\.[\w. ]*\btest_", path.read_text(), re.MULTILINE), path


def test_mypy_rejects_a_misspelt_key_and_a_nested_mutation_of_a_pod(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "from kubette.api.client import Client\n"
        "from kubette.api.resources import PODS\n"
        "async def main(client: Client) -> None:\n"
        "    pod = await client.get(PODS, 'default', 'web')\n"
        "    print(pod['spec']['containers'][0]['image'])\n"
        "    print(pod['spce'])\n"
        "    pod['spec']['containers'][0]['image'] = 'other'\n"
        "    pod['metadata']['labels']['app'] = 'other'\n"
    )
    result = subprocess.run([sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True)
    found = re.findall(r"program.py:(\d+): error: .*\[([\w-]+)\]", result.stdout)
    assert found == [("6", "typeddict-item"), ("7", "typeddict-readonly-mutated"), ("8", "index")], result.stdout
