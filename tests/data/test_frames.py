"""Tables in memory give the data set that their CSV files give."""

import datetime

import pandas as pd
import polars as pl
import pyarrow.csv
import pytest

from p5_jax.errors import P5Error

LOG = """userId,movieId,rating,timestamp
7,1,4.5,1000000000
7,3,,1000086400
7,2,3,1000172800
8,2,1,
8,1,2,1000000060
"""
ITEMS = "movieId,title,genres\n1,Heat,Crime\n2,,Drama\n3,Up,Drama\n"


def zoned(log):
    return pd.to_datetime(log.timestamp, unit="s", utc=True).dt.tz_convert("Asia/Tokyo")


PANDAS = {
    "as read": lambda log, items: (log, items),
    "categories": lambda log, items: (log.astype("category"), items.astype("category")),
    "floats": lambda log, items: (log.astype({"movieId": "float32", "rating": "float16"}), items),
    "nullable": lambda log, items: (log.convert_dtypes(), items.convert_dtypes()),
    "zoned index": lambda log, items: (log.assign(timestamp=zoned(log)).set_index("timestamp"), items),
    "two levels": lambda log, items: (log.set_index(["userId", "movieId"]), items),
    "IDs as a range": lambda log, items: (
        log,
        items.iloc[:, 1:].set_axis(pd.RangeIndex(1, 4, name="movieId")),
    ),
    "index and column": lambda log, items: (log, items.set_index("movieId", drop=False)),
    "unnamed index": lambda log, items: (log.set_axis([9, "x", 4, 4, 0]), items),
}


@pytest.fixture
def files(bench):
    return bench.write("ratings.csv", LOG), bench.write("movies.csv", ITEMS)


@pytest.fixture
def check(bench, files):
    def check(log, items):
        assert bench.prepare(log, items=items).manifest == bench.prepare(files[0], items=files[1]).manifest

    return check


@pytest.mark.parametrize("change", PANDAS.values(), ids=PANDAS)
def test_pandas(files, check, change):
    check(*change(*map(pd.read_csv, files)))


def test_periods_bands_and_a_header(bench, files):
    log = pd.read_csv(files[0])
    log = log.assign(
        timestamp=pd.to_datetime(log.timestamp, unit="s").dt.to_period("D"),
        band=pd.cut(log.rating, [0, 2.5, 5]),
    )
    expected = bench.prepare(bench.write("saved.csv", log.to_csv(index=False))).manifest
    assert bench.prepare(log).manifest == expected
    assert bench.prepare(log.set_axis(range(5), axis=1), header=",".join(log)).manifest == expected


def test_arrow(files, check):
    check(*map(pyarrow.csv.read_csv, files))


@pytest.mark.parametrize("read", [pl.read_csv, pl.scan_csv])
def test_polars(files, check, read):
    log, items = map(read, files)
    time = pl.from_epoch("timestamp").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo")
    check(log.with_columns(time), items.with_columns(pl.col("genres").cast(pl.Categorical)))


def test_a_cut_may_be_a_date(bench, files):
    cuts = {"valid_from": datetime.date(2001, 9, 10), "test_from": pd.Timestamp("2001-09-11", tz="UTC")}
    data = bench.prepare(pd.read_csv(files[0]), split="time", **cuts)
    assert data.history("7", "split") == ["train", "valid", "test"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log.userId, "Series is not a pandas, Polars or Arrow table"),
        (lambda log: log.to_numpy(), "ndarray is not"),
        (lambda log: log.assign(userId=[7, "7", 7, 8, 8]), "column userId"),
        (lambda log: log[["userId", "movieId", "movieId"]], "Duplicate column"),
        (lambda log: log.set_index("userId").rename_axis(None), "no user column in the log, .* index"),
        (lambda log: log.assign(movieId=log.rating), "^the log, row 2: the item is missing"),
        (lambda log: log[:0], "no rows in the log"),
    ],
)
def test_a_refusal_names_its_cause(bench, files, change, message):
    with pytest.raises(P5Error, match=message):
        bench.prepare(change(pd.read_csv(files[0])))
