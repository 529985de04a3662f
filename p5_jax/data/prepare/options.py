"""What the user may say about their files."""

import dataclasses
import datetime
from collections.abc import Mapping, Sequence
from pathlib import Path

SPLIT_RULES = ("leave-one-out", "last-basket", "time", "none", "random")
DATE_ORDERS = ("day-first", "month-first", "year-first")


@dataclasses.dataclass(frozen=True)
class Options:
    """The less common settings of `prepare`. Each is the flag of the same name."""

    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)  # field -> column, or "" for none
    header: Sequence[str] = ()  # column names for a log that has no header line
    encoding: str | Sequence[str] = ()  # this and the next two: VALUE, or FILE=VALUE for one file
    separator: str | Sequence[str] = ()
    escape: str | Sequence[str] = ()
    quotes: bool = True
    item_separator: str | None = None  # between the items of one cell; "" says that cells are whole IDs
    date_order: str | None = None
    time_format: str | None = None
    time_zone: str | Sequence[str] = ()  # ABBREVIATION=OFFSET
    where: str | Sequence[str] = ()
    target_event: Sequence[str] = ()
    guest_user: Sequence[str] | None = None  # the IDs that stand for no one, if they are not to be detected
    valid_from: str | datetime.date | datetime.datetime | None = None
    test_from: str | datetime.date | datetime.datetime | None = None
    skip_bad_rows: bool = False
    tfds_data_dir: str | Path | None = None
    download_dir: str | Path | None = None
    mirror: str | None = None
    memory_gb: float = 2.5


def listed(setting: str | Sequence[str]) -> Sequence[str]:
    """The values of a flag that may be repeated. They may hold commas, so one string is one value."""
    return [setting] if isinstance(setting, str) else setting
