"""A report as one HTML page that needs nothing else, and may load nothing else."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources

import jinja2

from kubette.planner.dumps.notes import about
from kubette.planner.output import wording
from kubette.planner.report import Report, brief


def render_page(report: Report, sources: Sequence[str]) -> str:
    template, style, script = (
        resources.files(__name__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.css", "page.js")
    )
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(template).render(
        report=report,
        tone=wording.tone_of(report),
        provenance=wording.provenance(report, sources),
        earlier=[about(cause, names) for cause, names in wording.earlier_causes(report).items()],
        data=_compact(report),
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'",
    )


def _compact(report: Report) -> dict[str, object]:
    """Messages and labels repeat, so each is given once and then by its number."""
    texts: dict[str, int] = {}

    def number(text: str) -> int:
        return texts.setdefault(text, len(texts))

    def named(key: tuple[str, str]) -> dict[str, str]:
        return {"title": wording.title_of(key), "namespace": key[0], "name": key[1].partition("/")[2]}

    def row(move: wording.Move) -> tuple[object, ...]:
        old, new = move
        reason = move.entry["cause"] or brief((old or move.entry)["message"])
        existed = (old or move.entry)["existed"]
        names = (old["name"] if old else ""), (new["name"] if new else "")
        return (
            number(move.action),
            names[0],
            number(move.source),
            names[1],
            number(move.target),
            number(reason),
            existed,
        )

    workloads = {wording.key_of(each): each for each in report["workloads"]}
    groups = [
        {**named(key), "readiness": wording.readiness(workloads.get(key)), "moves": list(map(row, moves))}
        for key, moves in wording.moves_by_workload(report).items()
    ]
    causes = [
        {
            "verdict": cause["verdict"],
            "text": cause["text"],
            "remedy": cause["remedy"],
            "hits": [
                {**named(key := wording.key_of(hit)), "text": wording.hit_text(hit, workloads.get(key))}
                for hit in cause["workloads"]
            ],
        }
        for cause in report["causes"]
    ]
    nodes = [
        {**node, "labels": [number(f"{key}={value}") for key, value in node["labels"].items()]}
        for node in report["nodes"]
    ]
    return {"causes": causes, "groups": groups, "nodes": nodes, "texts": list(texts)}


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
