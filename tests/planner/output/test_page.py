"""The HTML report, in Chromium."""

import pytest

import kubette
from kubette.planner.output.page import render_page
from tests.support.browser import chromium
from tests.support.dumps import (
    EXAMPLE,
    ZONE,
    node,
    obj,
    pod,
    running,
)

MARKUP = """</script><!--<img src=x onerror="document.title='run'">&amp;{{7*7}}"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as page:
        yield page


@pytest.fixture
def show(browser, tmp_path):
    path = tmp_path / "plan.html"

    def show(report, **size):
        path.write_text(render_page(report, ["dump.json"]), "utf-8")
        browser.open(path, **size)
        return browser

    yield show
    assert browser.seen("Runtime.exceptionThrown") == browser.seen("Log.entryAdded") == []
    assert [each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")] == [path.as_uri()]


@pytest.fixture(scope="module")
def drained():
    return kubette.what_if(EXAMPLE, drain="node-3")


def many(plan):
    nodes = [node(f"n{index}", zone="ab"[index % 2]) for index in range(120)]
    return plan(nodes, *(running(f"app-{index}", [f"n{index}"] * 2) for index in range(120)), fail=f"{ZONE}=b")


def test_it_leads_with_the_verdict_then_causes_and_only_then_nodes(show, drained):
    page = show(drained)
    assert page.texts("h1") == ["Unsafe 1 pod would be left pending."]
    assert page.texts("#provenance") == ["Dump: dump.json, as of 2026-12-25T12:14:31Z. Seed: 0."]
    assert [text.split()[0] for text in page.texts("h2")] == ["Causes", "Pods", "Nodes"]
    assert page.texts(".cause h3") == ["No node in service can reach its volume (in zone-c)"]
    assert page.texts(".hits b, .hits .note") == ["StatefulSet shop/db", "2 of 3 ready"]
    page.click("details:last-child summary")
    assert len(routes := page.texts(".move .route")) == 2 and all(each.startswith("node-3 → node-") for each in routes)


def test_a_click_shows_the_pods_of_a_node_and_the_mouse_does_not_replace_them(show, drained):
    page = show(drained)
    page.click(".card.drained")
    page.hover(".card.ready")
    assert page.texts("#detail h3") == ["node-3"]
    assert len(before := page.texts("#detail .before li")) == 5 and "shop/db-0 pending node-3 → pending" in before
    assert [name.split("-agent")[0] for name in page.texts("#detail .after li")] == ["kube-system/log"]


def test_nodes_can_be_reached_and_chosen_by_keyboard(show, plan):
    page = show(many(plan))
    page.evaluate("document.querySelector('#pods .more').focus()")
    page.press("Tab", "ArrowRight", "Enter")
    assert page.texts("#detail h3") == ["n10"]
    page.press("Escape", "Tab", "End", "Enter")  # one Tab leaves the 60 cells for the next grid
    assert page.texts("#detail h3") == ["n98"]
    assert page.evaluate("document.activeElement.title").startswith("n98 after")


def test_on_a_phone_every_node_takes_a_tap_while_another_is_shown(show, drained):
    page = show(drained, width=390, height=700)
    for zone, name in (("zone-c", "node-3"), ("zone-b", "node-2"), ("zone-a", "node-1")):
        rows = "[...document.querySelectorAll('.zone')]"
        page.evaluate(f"{rows}.find((each) => each.textContent.startsWith('{zone}')).id = '{zone}'")
        page.click(f"#{zone} .card", touch=True)
        assert page.texts("#detail h3") == [name]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_search_takes_a_whole_name_as_that_one_and_needs_every_word(show, plan):
    page = show(many(plan))
    assert len(page.texts("summary")) == 10 and len(page.texts(".cause")) == 1
    page.type("#search", "APP-1")
    assert page.texts("summary b") == page.texts(".hits b") == ["Deployment default/app-1"]
    page.type("#search", "moved  deployment p-11")
    assert [each.rpartition("-")[2] for each in page.texts("summary b")] == ["11", "111", "113", "115", "117", "119"]
    page.type("#search", "n3 lost-and-found")
    assert page.texts("#pods") == ["No pod that the change touches matches."]


def test_a_node_is_drawn_as_it_was_before_and_nothing_fitting_is_not_green(show, plan, saved):
    down = node("n2") | {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    page = show(plan(node("n1", unschedulable=True), down, drain="n1,n2", fit=saved(pod("copy"))))
    assert page.texts(".card .title span") == [f"{each}, 0 pods" for each in ("cordoned", "down", "drained", "drained")]
    assert page.texts("h1.neutral")[0].startswith("Safe 0 more copies fit.")


def test_each_pod_of_a_row_has_its_own_reason(show, plan):
    page = show(plan(node("n1"), running("db", ["n1", "n1"], "StatefulSet"), drain="n1"))
    page.click("summary")
    assert page.texts(".move .reason") == [
        "No node is left in service",
        "Its StatefulSet waits for an earlier pod to be ready",
    ]


def test_names_and_labels_that_hold_markup_stay_text(show, plan):
    marked = pod(MARKUP, MARKUP, {"namespace": MARKUP})
    page = show(plan(node(MARKUP, zone=MARKUP), marked, obj("x/v1", MARKUP, "x"), fail=MARKUP))
    page.click(".card")
    page.click("summary")
    for selector in (
        "title",
        ".question",
        ".zone > div > b",
        ".card b",
        "#detail",
        "summary",
        ".move",
        ".hits",
        "#warnings",
    ):
        assert MARKUP in page.texts(selector)[0], selector
    assert page.texts("img") == [] and len(page.texts("script")) == 2
