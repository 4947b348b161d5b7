"""What `kubette plan` prints, and how it exits."""

import json

import kubette
from tests.support.command import run_kubette
from tests.support.dumps import (
    EXAMPLE,
    node,
    pod,
    printed,
)


def test_plan_reads_standard_input_and_prints_what_python_returns():
    result = run_kubette("plan", "-f", "-", "--drain", "node-5", "-o", "json", input=EXAMPLE.read_text())
    assert (result.returncode, result.stderr) == (1, "")
    assert json.loads(result.stdout) == kubette.what_if(EXAMPLE, drain="node-5")


def test_bad_input_exits_with_2():
    result = run_kubette("plan", "-f", EXAMPLE, "--drain", "mars")
    assert (result.returncode, result.stdout, result.stderr) == (2, "", "kubette: the dump has no node 'mars'\n")


def test_the_summary_leads_with_the_answer_and_keeps_markup_as_text(saved):
    result = printed("plan", "-f", saved(node("n1"), pod("[/bold]\x1b[2J", "n1")), "--drain", "n1")
    assert (result.exit_code, result.output.splitlines()[0]) == (1, "UNSAFE: 1 pod would be lost for good.")
    assert "Pod default/[/bold]?[2J" in result.output
    result = printed("why", "big", "-f", saved(node("n1"), pod("big", cpu="4300m")))
    assert result.exit_code == 1 and "n1 is short of 300m CPU" in result.output
