"""Draws docs/results.svg from the next-item table of docs/results.md."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
ROWS = ("With the prior", "The model alone", "Buy again", "Rule B", "PCTM", "RecBole's SASRec", "Popularity")
LEFT, PANEL, BAR, STEP = 125, 165, 115, 22


def main() -> None:
    table = re.search(r"^\| System \| MovieLens-1M.*?\n\n", (DOCS / "results.md").read_text(), re.M | re.S)[0]
    (_, *sets), _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.strip().splitlines()
    )
    ndcg = {
        name: [float(cell.split("/")[-1]) if cell else None for cell in cells]
        for name, *cells in rows
        if name in ROWS
    }
    width, height = LEFT + PANEL * len(sets), 58 + STEP * len(ROWS)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"',
        '  font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="8" y="18">Test NDCG@10 over all items. Blue is p5-jax.</text>',
    ]
    parts += [f'<text x="8" y="{63 + STEP * row}">{name}</text>' for row, name in enumerate(ROWS)]
    for column, title in enumerate(sets):
        x, values = LEFT + PANEL * column, [ndcg[name][column] for name in ROWS]
        parts.append(f'<text x="{x}" y="42" font-weight="bold">{title}</text>')
        for row, value in enumerate(values):
            if value is not None:
                length, y, colour = (
                    BAR * value / max(filter(None, values)),
                    51 + STEP * row,
                    "#2563b0" if row < 2 else "#a0a4ab",
                )
                parts.append(f'<rect x="{x}" y="{y}" width="{length:.0f}" height="16" fill="{colour}"/>')
                parts.append(f'<text x="{x + length + 4:.0f}" y="{y + 12}">{value:.3f}</text>')
    (DOCS / "results.svg").write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
