"""Tables in memory, from any library that can hand its columns to Arrow."""

from typing import Any, Protocol

import pyarrow as pa

from p5_jax.errors import P5Error


class Frame(Protocol):
    """A pandas, Polars or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def as_arrow(frame: Any, label: str) -> pa.Table:
    """A lazy frame is collected. A pandas index gives a column for each level that has a name of its own."""
    if hasattr(frame, "collect_schema") and hasattr(frame, "collect"):
        frame = frame.collect()
    is_column = hasattr(frame, "dtype") or isinstance(frame, pa.ChunkedArray)
    if is_column or not hasattr(frame, "__arrow_c_stream__"):
        raise P5Error(f"Cannot read {label}: {type(frame).__name__} is not a pandas, Polars or Arrow table.")
    try:
        if hasattr(frame, "set_index"):
            # Arrow's own rule would lose an index of consecutive IDs, which pandas holds as a range.
            named = [name for name in frame.index.names if name is not None and name not in frame.columns]
            frame = frame.reset_index(named).reset_index(drop=True)
            for place, (_, column) in enumerate(frame.items()):
                # Arrow would give a period's ordinal and an interval's ends. A CSV file has their text.
                if getattr(column.dtype, "categories", column).dtype.name.startswith(("period", "interval")):
                    frame.isetitem(place, column.astype("string"))
        table = pa.table(frame)
    except (ValueError, TypeError, pa.ArrowException) as error:
        cause = ". ".join(map(str, reversed(error.args))).rstrip(".")
        raise P5Error(
            f"Cannot read {label}: {cause}. Give each column its own name and one plain type."
        ) from None
    for number, field in enumerate(table.schema):
        if pa.types.is_float16(field.type):  # which DuckDB lacks
            table = table.set_column(number, field.name, table[number].cast(pa.float32()))
    return table
