"""Turns the benchmark's samples into a table and a chart."""
from html import escape
from math import log
from statistics import median
from typing import NamedTuple, Optional

from rows import Row

OURS = "threadpool"
BEFORE = "threadpool_before"
Samples = dict[str, dict[str, list[float]]]  # By pool, then by the name reported.


class Comparison(NamedTuple):
    ratio: float  # Of the medians: our cost over theirs.
    verdict: str  # "level" if the two interquartile ranges overlap.

    def __str__(self) -> str:
        return f"{self.ratio:.2f} {self.verdict}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}"


def quartiles(values: list[float]) -> tuple[float, float]:
    ordered, quarter = sorted(values), len(values) // 4
    return ordered[quarter], ordered[-1 - quarter]


def best_peer(samples: Samples) -> Optional[str]:
    peers = [pool for pool in samples if not pool.startswith(OURS)]
    return min(peers, key=lambda pool: median(samples[pool]["cost"]), default=None)


def compare(samples: Samples, other: Optional[str]) -> Optional[Comparison]:
    if other not in samples or not median(samples[other]["cost"]):
        return None
    ours, theirs = samples[OURS]["cost"], samples[other]["cost"]
    (our_low, our_high), (their_low, their_high) = quartiles(ours), quartiles(theirs)
    verdict = "ahead" if our_high < their_low else "behind" if our_low > their_high else "level"
    return Comparison(median(ours) / median(theirs), verdict)


def cell(values: list[float]) -> str:
    """The median, and half the interquartile range as a share of it."""
    (low, high), middle = quartiles(values), median(values)
    return f"{number(middle)} ±{(high - low) / 2 / middle:.0%}" if middle else "0"


def title_of(row: Row) -> str:
    return row.title if row.unit == "ns" else f"{row.title} ({row.unit})"


def markdown(lines: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def table(results: dict[Row, Samples], pools: list[str]) -> str:
    ratios = ["To best peer"] + ["To before"] * (BEFORE in pools)
    lines = [["Workload", *ratios, *pools], ["---"] + ["--:"] * len(ratios + pools)]
    for row, samples in results.items():
        for name in sorted(samples[OURS], key=lambda name: name != "cost"):
            cells = [cell(samples[pool][name]) if pool in samples else "" for pool in pools]
            if name != "cost":
                lines.append([f"… {name}", *[""] * len(ratios), *cells])
                continue
            others = [best_peer(samples), BEFORE][:len(ratios)]
            lines.append([title_of(row), *(str(compare(samples, other) or "") for other in others), *cells])
    return markdown(lines)


def short_table(results: dict[Row, Samples]) -> str:
    """Our cost beside the best peer's alone."""
    lines = [["Workload", "Ours", "Best peer", "Its cost", "Ratio"], ["---", "--:", "---", "--:", "--:"]]
    for row, samples in results.items():
        peer = best_peer(samples)
        theirs = [peer, cell(samples[peer]["cost"]), str(compare(samples, peer))] if peer else [""] * 3
        lines.append([title_of(row), cell(samples[OURS]["cost"]), *theirs])
    return markdown(lines)


def chart(results: dict[Row, Samples]) -> str:
    """A bar for our ratio to the best peer, in each row that has one."""
    bars = [(row, result, best_peer(samples)) for row, samples in results.items()
            if (result := compare(samples, best_peer(samples)))]
    colours = {"ahead": "#2f6fb0", "level": "#999999", "behind": "#d0722b"}
    left, width, pitch, top = 230, 380, 24, 50
    scale = width / max([1.0] + [result.ratio for _, result, _ in bars])
    bottom = top + pitch * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="830" height="{bottom + 10}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">Our cost divided by the best peer\'s. '
        'Shorter is better; grey is within the spread.</text>',
        f'<path d="M{left + scale:.0f} {top - 6}V{bottom}" stroke="#888" stroke-dasharray="3"/>',
        f'<text x="{left + scale:.0f}" y="{top - 10}" text-anchor="middle">1.0</text>',
    ]
    for index, (row, result, peer) in enumerate(bars):
        y = top + pitch * index
        parts += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(row.title)}</text>',
            f'<rect x="{left}" y="{y}" width="{result.ratio * scale:.0f}" height="17" '
            f'fill="{colours[result.verdict]}"/>',
            f'<text x="{left + width + 14}" y="{y + 13}">{result.ratio:.2f} of {peer}</text>',
        ]
    return "\n".join(parts + ["</svg>\n"])


def goodput_chart(results: dict[Row, Samples]) -> str:
    """A line for each workload. A row's producers are its load, as a percentage of capacity."""
    def point(load: float, goodput: float) -> tuple[int, int]:
        return round(70 + 130 * log(load / 25)), round(270 - 2.2 * goodput)

    parts = ['<svg xmlns="http://www.w3.org/2000/svg" width="720" height="320" '
             'font-family="sans-serif" font-size="13">',
             '<rect width="100%" height="100%" fill="white"/>',
             '<text x="10" y="20" font-weight="bold">Requests answered in time, as a share of '
             'capacity</text>',
             '<text x="310" y="310" text-anchor="middle">Offered load, over capacity</text>']
    for goodput in range(0, 101, 25):
        x, y = point(25, goodput)
        parts += [f'<path d="M{x} {y}H{point(1000, 0)[0]}" stroke="#ddd"/>',
                  f'<text x="{x - 8}" y="{y + 4}" text-anchor="end">{goodput}%</text>']
    for load in (25, 50, 100, 200, 300, 500, 1000):
        parts += [f'<text x="{point(load, 0)[0]}" y="288" text-anchor="middle">{load / 100:g}x</text>']
    for workload, name, colour in [("goodput_5000", "With a target_wait", "#2f6fb0"),
                                   ("goodput_5000_unshed", "Without", "#d0722b")]:
        points = [point(row.producers, median(samples[OURS]["cost"]))
                  for row, samples in results.items() if row.workload == workload]
        path = " ".join(f"{x},{y}" for x, y in points)
        x, y = points[-1]
        parts += [f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2.5"/>',
                  f'<text x="{x + 10}" y="{y + 4}" fill="{colour}">{name}</text>']
    return "\n".join(parts + ["</svg>\n"])
