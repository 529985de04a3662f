"""What the user may say about their files."""

import dataclasses
import datetime
from collections.abc import Mapping, Sequence
from pathlib import Path

SPLIT_RULES = ("leave-one-out", "last-basket", "time", "none", "random")
DATE_ORDERS = ("day-first", "month-first")


@dataclasses.dataclass(frozen=True)
class Options:
    """The less common settings of `prepare`. Each is the flag of the same name."""

    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)  # field -> column, or "" for none
    header: Sequence[str] = ()  # column names for a log that has no header line
    encoding: str = "utf-8-sig"
    quotes: bool = True
    date_order: str | None = None
    time_format: str | None = None
    valid_from: str | datetime.date | datetime.datetime | None = None
    test_from: str | datetime.date | datetime.datetime | None = None
    skip_bad_rows: bool = False
    tfds_data_dir: str | Path | None = None
    download_dir: str | Path | None = None
    mirror: str | None = None
    memory_gb: float = 2.5
