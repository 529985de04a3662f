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
    filled: dict[str, int]  # field -> kept rows that have it
    titled_items: int
    notes: list[str]

    @property
    def rows_kept(self) -> int:
        return sum(self.manifest.counts[split] for split in SPLITS)

    def __str__(self) -> str:
        counts = self.manifest.counts
        dropped = "".join(f", {count:,} dropped ({cause})" for cause, count in self.dropped.items())
        lines = {
            "Source": self.format,
            "Columns": ", ".join(f"{field}={column}" for field, column in self.columns.items()),
            "Rows": f"{self.rows_read:,} read, {self.rows_kept:,} kept{dropped}",
            "Split": f"{self.manifest.split}: " + ", ".join(f"{counts[s]:,} {s}" for s in SPLITS),
            "Users": f"{counts['users']:,}",
            "Items": f"{counts['items']:,}, of which {self.titled_items:,} have a title",
            "Fields": ", ".join(f"{field} in {count:,} rows" for field, count in self.filled.items()),
        }
        report = [f"{label:<9}{text}" for label, text in lines.items() if text]
        return "\n".join([f"Prepared {self.path}", *report, *(f"Note     {note}" for note in self.notes)])
