"""A report as one HTML page that needs nothing else, and may load nothing else."""

from __future__ import annotations

import base64
import hashlib
from importlib import resources

import jinja2

from kubette.planner.report import Report, grouped, tally


def render_page(report: Report) -> str:
    template, style, script = (
        resources.files(__name__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.css", "page.js")
    )
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(template).render(
        report=report,
        counts=tally(report["pods"]),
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

    groups = [
        {
            **{key: group[0][key] for key in ("outcome", "namespace", "workload")},
            "pods": [(pod["name"], number(pod["node"] or ""), number(pod["message"])) for pod in group],
        }
        for group in grouped(report["pods"])
    ]
    nodes = [
        {**node, "labels": [number(f"{key}={value}") for key, value in node["labels"].items()]}
        for node in report["nodes"]
    ]
    return {"groups": groups, "nodes": nodes, "texts": list(texts)}


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
