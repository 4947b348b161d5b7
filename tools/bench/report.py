"""The results as Markdown tables and an SVG chart."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

ROW_HEIGHT, LABEL_WIDTH, BAR_WIDTH = 24, 210, 380


@dataclass(frozen=True)
class Comparison:
    title: str
    unit: str
    upstream: Sequence[float]  # one figure for each run
    kubette: Sequence[float]
    cpu_share: float | None = None  # kubette's server CPU, as a share of upstream's

    @property
    def ratio(self) -> float:
        """Of the two medians. It is above 1 where kubette does better."""
        ratio = statistics.median(self.kubette) / statistics.median(self.upstream)
        return ratio if self.unit.endswith("/s") else 1 / ratio


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def with_range(runs: Sequence[float], unit: str) -> str:
    """The median, and the lowest and highest run."""
    median = f"{_number(statistics.median(runs))} {unit}"
    return f"{median} ({_number(min(runs))} to {_number(max(runs))})" if len(runs) > 1 else median


def tables(comparisons: Sequence[Comparison], figures: Sequence[tuple[str, str]]) -> str:
    lines = ["| Workload | Upstream | kubette | Better by | Server CPU, of upstream's |", "|---|--:|--:|--:|--:|"]
    for each in comparisons:
        values = " | ".join(with_range(runs, each.unit) for runs in (each.upstream, each.kubette))
        share = "" if each.cpu_share is None else f"{each.cpu_share:.0%}"
        lines.append(f"| {each.title} | {values} | {each.ratio:.1f}x | {share} |")
    lines += ["", "| kubette alone | Result |", "|---|---|", *(f"| {what} | {result} |" for what, result in figures)]
    return "\n".join(lines)


def chart(comparisons: Sequence[Comparison]) -> str:
    """One bar for each ratio, with a line where the two sides would be level."""
    scale = BAR_WIDTH / math.ceil(max(each.ratio for each in comparisons))
    height = ROW_HEIGHT * (len(comparisons) + 2)
    parts = [f'<text x="{LABEL_WIDTH}" y="16" font-weight="600">Times better than upstream, on the same cores</text>']
    for row, each in enumerate(comparisons, 1):
        top, length = ROW_HEIGHT * row + 4, each.ratio * scale
        parts += [
            f'<text x="{LABEL_WIDTH - 8}" y="{top + 13}" text-anchor="end">{escape(each.title)}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1f}" height="17" rx="2" fill="#326ce5"/>',
            f'<text x="{LABEL_WIDTH + length + 6:.1f}" y="{top + 13}">{each.ratio:.1f}x</text>',
        ]
    level = f"{LABEL_WIDTH + scale:.1f}"
    parts += [
        f'<path d="M{level} {ROW_HEIGHT} V{height - 18}" stroke="#d9480f" stroke-width="2"/>',
        f'<text x="{level}" y="{height - 5}" text-anchor="middle" fill="#d9480f">upstream</text>',
    ]
    size = f'width="{LABEL_WIDTH + BAR_WIDTH + 60}" height="{height}"'
    style = 'font-family="sans-serif" font-size="13" fill="#1f2328"'
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', background, *parts, "</svg>\n"])
