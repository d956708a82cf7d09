#!/usr/bin/env python3
"""Draws docs/performance.svg from the table of operators in docs/performance.md."""

import math
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
LEFT, OCTAVE, ROW = 250, 125, 44
TICKS = (0.5, 1, 2, 4, 8)


def read_groups() -> list[tuple[str, float, list[float]]]:
    """Each group's name, its mean speed, and the tuned speeds of its rows."""
    table = re.search(
        r"\(performance\.svg\)[^|]*.*\n.*\n((?:\|.*\n)+)", (DOCS / "performance.md").read_text()
    )
    assert table, "the page has no table under the chart"
    groups: list[tuple[str, float, list[float]]] = []
    for line in table[1].splitlines():
        name, peer, _, tuned = (cell.strip(" *") for cell in line.strip("|").split("|"))
        if peer:
            groups[-1][2].append(float(tuned))
        else:
            groups.append((name, float(tuned), []))
    return groups


def x_of(speed: float) -> int:
    return round(LEFT + OCTAVE * math.log2(speed / TICKS[0]))


def text(x: int, y: int, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'


def main() -> None:
    groups = read_groups()
    bottom = ROW * len(groups) + 20
    shapes = ['<rect width="100%" height="100%" fill="white"/>']
    for tick in TICKS:
        shapes.append(f'<path d="M{x_of(tick)} 10V{bottom}" stroke="{"#333" if tick == 1 else "#ddd"}"/>')
        shapes.append(text(x_of(tick), bottom + 16, "PyTorch" if tick == 1 else f"{tick}&#215;"))
    for index, (name, mean, speeds) in enumerate(groups, start=1):
        y = ROW * index - 6
        shapes.append(text(LEFT - 12, y + 4, name, "end"))
        shapes += [f'<circle cx="{x_of(each)}" cy="{y}" r="5" fill="#2563eb80"/>' for each in speeds]
        shapes.append(f'<path d="M{x_of(mean)} {y - 12}v24" stroke="#c2410c" stroke-width="3"/>')
    shapes.append(
        text(x_of(2), bottom + 40, "tuned speed: a dot for each workload, and a bar for their mean")
    )
    size = f'width="{x_of(TICKS[-1]) + 30}" height="{bottom + 52}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    (DOCS / "performance.svg").write_text("\n".join([start, *shapes, "</svg>\n"]))


if __name__ == "__main__":
    main()
