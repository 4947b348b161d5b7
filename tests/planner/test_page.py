"""The HTML report, in Chromium."""

import pytest

import kubette
from kubette.planner.page import render_page
from tests.planner.browser import chromium
from tests.planner.sketches import (
    EXAMPLE,
    ZONE,
    node,
    obj,
    pod,
)

MARKUP = """</script><!--<img src=x onerror="document.title='run'">&amp;{{7*7}}"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as page:
        yield page


@pytest.fixture
def show(browser, tmp_path):
    path = tmp_path / "plan.html"

    def show(report):
        path.write_text(render_page(report), "utf-8")
        browser.open(path)
        return browser

    yield show
    assert browser.seen("Runtime.exceptionThrown") == browser.seen("Log.entryAdded") == []
    assert [each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")] == [path.as_uri()]


def test_it_shows_the_answer_the_zones_and_each_kind_of_pod(show):
    page = show(kubette.what_if(EXAMPLE, drain="node-5"))
    assert page.texts("h1") == ["1 pod cannot be evicted."]
    assert page.texts("#pods h2") == ["Blockers 1 pod", "Victims 1 pod", "Moves 7 pods"]
    assert page.texts(".zone > div > b") == ["zone-a", "zone-b", "zone-c"]
    assert len(page.texts(".card")) == 10 and page.texts(".card.blocked b") == ["node-5"]
    page.type("#search", "LEDGER")
    assert page.texts("summary b") == ["Deployment/ledger"]
    assert page.texts(".card:not(.dim) b") == ["node-5", "node-5"]
    page.type("#search", "no such thing")
    assert page.texts("#pods") == ["No pod that the change touches matches."]


def test_names_and_labels_that_hold_markup_stay_text(show, plan):
    marked = pod(MARKUP, MARKUP, {"namespace": MARKUP})
    page = show(plan(node(MARKUP, zone=MARKUP), marked, obj("x/v1", MARKUP, "x"), fail=MARKUP))
    page.evaluate("document.querySelector('.card').dispatchEvent(new MouseEvent('mouseenter'))")
    page.evaluate("""new Promise((done) => { const group = document.querySelector('details');
        group.addEventListener('toggle', done); group.querySelector('summary').click(); }).then(() => 0)""")
    for selector in ("title", ".question", ".zone > div > b", ".card b", "#detail", "summary", "td", "ul"):
        assert MARKUP in page.texts(selector)[0], selector
    assert page.texts("img") == [] and len(page.texts("script")) == 2


def test_many_nodes_become_cells_and_many_workloads_come_in_pages(show, plan):
    nodes = [node(f"n{index}", zone="ab"[index % 2]) for index in range(60)]
    page = show(plan(nodes, [pod(f"p{index}", f"n{index}") for index in range(60)], fail=f"{ZONE}=a"))
    assert (len(page.texts(".nodes .cell")), len(page.texts(".nodes .failed")), len(page.texts("details"))) == (
        120,
        30,
        25,
    )
    page.evaluate("document.querySelector('button').click()")
    assert len(page.texts("details")) == 30
    page.type("#search", "n2")
    assert page.texts("summary b") == ["Pod/p2"]
