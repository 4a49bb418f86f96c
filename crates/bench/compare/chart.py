"""An SVG chart of belfry's ratio to the best rival on each row."""

import math
from html import escape

from results import Result

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 230, 60, 58, 17
AHEAD, LEVEL, BEHIND, INK, GRID = "#2a7f62", "#8a8f98", "#c4512d", "#24292f", "#d8dee4"
# Runs differ by about this much.
LEVEL_WITHIN = 1.1


def chart(rows: dict[str, Result]) -> str:
    ratios = {name: ratio for name, row in rows.items() if (ratio := row.ratio())}
    low = math.floor(math.log2(min([0.5, *ratios.values()]))) - 0.5
    high = math.ceil(math.log2(max([2, *ratios.values()])))
    height = TOP + ROW * len(ratios) + 12

    def x(ratio: float) -> float:
        return round(LEFT + (math.log2(ratio) - low) / (high - low) * (WIDTH - LEFT - RIGHT), 1)

    def text(left: float, y: float, anchor: str, words: str) -> str:
        return f'<text x="{left:g}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    def line(ratio: float, top: float, bottom: float, colour: str) -> str:
        return f'<path d="M{x(ratio)} {top}V{bottom}" stroke="{colour}"/>'

    title = "belfry against the best rival: right of 1x is better"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
        f' viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="{INK}">',
        f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>',
        text(WIDTH / 2, 20, "middle", title),
    ]
    for power in range(math.ceil(low), high + 1):
        parts.append(line(2**power, TOP - 6, height - 8, GRID))
        label = f"{2**power}x" if power >= 0 else f"1/{2**-power}"
        parts.append(text(x(2**power), TOP - 12, "middle", label))
    for index, (name, ratio) in enumerate(ratios.items()):
        y = TOP + ROW * index
        colour = AHEAD if ratio > LEVEL_WITHIN else LEVEL if ratio > 1 / LEVEL_WITHIN else BEHIND
        start, end = sorted([x(1), x(ratio)])
        parts.append(text(LEFT - 8, y + 11, "end", name))
        parts.append(f'<path d="M{start} {y + 7}H{end}" stroke="{colour}" stroke-width="12"/>')
        parts.append(text(end + 6, y + 11, "start", f"{ratio:.2f}x"))
    parts.append(line(1, TOP - 6, height - 8, INK))
    return "\n".join([*parts, "</svg>\n"])
