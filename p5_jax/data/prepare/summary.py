"""What `prepare` did."""

import dataclasses
from pathlib import Path

from p5_jax.data.dataset import SPLITS, Manifest


@dataclasses.dataclass(frozen=True)
class Summary:
    """What `prepare` did: an account of every row read. `str()` gives the report that the command prints."""

    path: Path
    manifest: Manifest
    format: str
    columns: dict[str, str]  # field -> the log's column
    rows_read: int
    dropped: dict[str, int]  # cause -> rows
    events: dict[str, int]  # type of event -> kept rows
    target_events: list[str]
    filled: dict[str, int]  # field -> kept rows that have it
    titled_items: int
    unlogged_items: int  # in the catalogue, with no rows
    notes: list[str]

    @property
    def rows_kept(self) -> int:
        return sum(self.manifest.counts.get(kind, 0) for kind in (*SPLITS, "context"))

    def __str__(self) -> str:
        counts = self.manifest.counts
        dropped = "".join(f", {count:,} dropped ({cause})" for cause, count in self.dropped.items())
        split = f"{self.manifest.split}: " + ", ".join(f"{counts[s]:,} {s}" for s in SPLITS)
        if "context" in counts:
            split += f", and {counts['context']:,} rows that are only context"
        if "returns" in counts:
            split += f" ({counts['returns']:,} returns or cancellations)"
        users = f"{counts['users']:,}"
        if "guests" in counts:
            users += f", of which {counts['guests']:,} are guests, who only train"
        items = f"{counts['items']:,}, of which {self.titled_items:,} have a title"
        if self.unlogged_items:
            items += f" and {self.unlogged_items:,} have no rows yet"
        lines = {
            "Source": self.format,
            "Columns": ", ".join(f"{field}={column}" for field, column in self.columns.items()),
            "Rows": f"{self.rows_read:,} read, {self.rows_kept:,} kept{dropped}",
            "Events": ", ".join(
                f"{count:,} {name}{' (target)' if name in self.target_events else ''}"
                for name, count in self.events.items()
            ),
            "Split": split,
            "Users": users,
            "Items": items,
            "Fields": ", ".join(f"{field} in {count:,} rows" for field, count in self.filled.items()),
        }
        report = [f"{label:<9}{text}" for label, text in lines.items() if text]
        return "\n".join([f"Prepared {self.path}", *report, *(f"Note     {note}" for note in self.notes)])
