"""Turns the benchmark's samples into a table and a chart."""
from html import escape
from statistics import median
from typing import Optional

from rows import Row

OURS = "threadpool"
Samples = dict[str, dict[str, list[float]]]  # By pool, then by the name reported.


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}"


def best_peer(samples: Samples) -> Optional[str]:
    peers = [pool for pool in samples if not pool.startswith(OURS)]
    return min(peers, key=lambda pool: median(samples[pool]["cost"]), default=None)


def ratio(samples: Samples) -> Optional[float]:
    peer = best_peer(samples)
    theirs = median(samples[peer]["cost"]) if peer else 0
    return median(samples[OURS]["cost"]) / theirs if theirs else None


def cell(values: list[float]) -> str:
    """The median, and half the interquartile range as a share of it."""
    ordered = sorted(values)
    middle, quarter = median(ordered), len(ordered) // 4
    spread = (ordered[-1 - quarter] - ordered[quarter]) / 2
    return f"{number(middle)} ±{spread / middle:.0%}" if middle else "0"


def table(results: dict[Row, Samples], pools: list[str]) -> str:
    lines = [["Workload", "Ratio", "Target", *pools], ["---"] + ["--:"] * (len(pools) + 2)]
    for row, samples in results.items():
        for name in samples[OURS]:
            cells = [cell(samples[pool][name]) if pool in samples else "" for pool in pools]
            share = ratio(samples)
            if name != "cost":
                lines.append([f"… {name}", "", "", *cells])
                continue
            verdict = "" if share is None else f"{share:.2f}"
            if share and row.target and share > row.target:
                verdict = f"**{verdict} miss**"
            title = row.title if row.unit == "ns" else f"{row.title} ({row.unit})"
            lines.append([title, verdict, str(row.target or ""), *cells])
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def chart(results: dict[Row, Samples]) -> str:
    """A bar for our ratio in each row that has a target, and a tick for the target."""
    bars = [(row, share, best_peer(samples)) for row, samples in results.items()
            if row.target and (share := ratio(samples))]
    left, width, pitch, top = 200, 420, 24, 50
    scale = width / max([1.0] + [max(share, row.target or 0) for row, share, _ in bars])
    bottom = top + pitch * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{bottom + 10}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">Our cost divided by the best peer\'s. '
        'Shorter is better; a tick marks the target.</text>',
        f'<path d="M{left + scale:.0f} {top - 6}V{bottom}" stroke="#888" stroke-dasharray="3"/>',
        f'<text x="{left + scale:.0f}" y="{top - 10}" text-anchor="middle">1.0</text>',
    ]
    for index, (row, share, peer) in enumerate(bars):
        y, target = top + pitch * index, row.target or 0
        colour = "#2f6fb0" if share <= target else "#d0722b"
        parts += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(row.title)}</text>',
            f'<rect x="{left}" y="{y}" width="{share * scale:.0f}" height="17" fill="{colour}"/>',
            f'<path d="M{left + target * scale:.0f} {y - 1}v19" stroke="black" stroke-width="2"/>',
            f'<text x="{left + width + 14}" y="{y + 13}">{share:.2f} of {peer}</text>',
        ]
    return "\n".join(parts + ["</svg>\n"])
