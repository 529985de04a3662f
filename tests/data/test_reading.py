"""One log, saved in the ways people save it, and the ways it goes wrong."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from p5_jax.data.prepare.files import MAX_ROW
from p5_jax.errors import P5Error

HEADER = "userId,product,stars,date\n"
BODY = "007,thé,4.5,2024-01-05\n007,mug,3,2024-01-15\n007,pot,5,2024-02-20\n7,thé,2.5,2024-03-01\n"
LOG = HEADER + BODY
RECORDS = [dict(zip(HEADER.strip().split(","), line.split(","), strict=True)) for line in BODY.split()]
JSON_LINES = "".join(json.dumps(row | {"stars": float(row["stars"])}) + "\n" for row in RECORDS)


def zipped(text):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("log.csv", text)
    return out.getvalue()


def parquet(columns):
    out = io.BytesIO()
    pq.write_table(pa.table(columns), out)
    return out.getvalue()


SAVED = {
    "semicolons.csv": LOG.replace(",", ";").replace(".", ","),
    "tabs.tsv": LOG.replace(",", "\t"),
    "bom.csv": "\ufeff" + LOG,
    "mixed-ends.csv": LOG.replace("\n", "\r\n", 2),
    "empty-rows.csv": LOG.replace("\n", "\n\n,,,\n  \n"),
    "title.csv": "Orders, by customer,,\n\n" + LOG,
    "padded.csv": " USER ID , Product , STARS , Date \n" + BODY.replace(",", " , "),
    "joined.csv": LOG.replace("\n7,", f"\n{HEADER}7,"),
    "it's [a] *log?.csv": LOG,
    "log.csv.gz": gzip.compress(LOG.encode()),
    "log.csv.bz2": bz2.compress(LOG.encode()),
    "log.csv.xz": lzma.compress(LOG.encode()),
    "log.csv.zst": pa.compress(LOG.encode(), "zstd", asbytes=True),
    "log.zip": zipped(LOG),
    "log.jsonl": JSON_LINES,
    "array.jsonl": json.dumps(RECORDS),
    "array.json": json.dumps(RECORDS, indent=2),
    "it's [a] *log?.parquet": parquet(pa.Table.from_pylist(RECORDS)),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_way_a_log_is_saved_changes_nothing(bench, name):
    saved = bench.log(SAVED[name], name)
    assert saved.history("007") == ["thé", "mug", "pot"]
    assert saved.history("7", "rating") == [2.5]
    assert saved.fingerprint == bench.log(LOG).fingerprint


def test_ids_stay_text(bench):
    long = 9223372036854775807123
    data = bench.log(f"user,item\n007,NA\n7,null\nNA,{long}\n")
    assert [data.history(user) for user in ("007", "7", "NA")] == [["NA"], ["null"], [str(long)]]
    data = bench.log(f'{{"user": 1234567890123456789, "item": {long}}}', "log.jsonl")
    assert data.history("1234567890123456789") == [str(long)]


def test_parquet_types(bench):
    times = pa.array([10**18 + 2, 10**18 + 1], pa.timestamp("ns", "Asia/Tokyo"))
    columns = {"user": [2**62 + 1] * 2, "item": [1.0, 2.0], "time": times, "rating": [float("nan"), 3.5]}
    data, user = bench.log(parquet(columns), "log.parquet"), str(2**62 + 1)
    assert data.history(user) == ["2", "1"]
    assert data.history(user, "timestamp") == [10**18 + 1, 10**18 + 2]
    assert data.history(user, "rating") == [3.5, None]


def test_a_folder_of_parts_with_partition_columns(bench):
    bench.write("parts/date=2024-01-02/a.csv", "user,item\nu,second\n")
    bench.write("parts/date=2024-01-01/b.csv", "Item,User\nfirst,u\n")
    bench.write("parts/date=2024-01-03/c.parquet", parquet({"user": ["u"], "item": ["third"]}))
    bench.write("parts/_SUCCESS", "")
    bench.write("parts/README.md", "Our export")
    data = bench.prepare(bench.folder / "parts")
    assert data.history("u") == ["first", "second", "third"]
    assert "timestamp" in data.columns and "README.md" in data.notes
    bench.write("parts/items.csv", "item,title\nfirst,One\n")
    with pytest.raises(P5Error, match=r"items.csv has no user column"):
        bench.prepare(bench.folder / "parts")


def test_flags_name_columns_header_and_encoding(bench):
    assert "--column user=NAME" in bench.refusal("wer,item\na,b\n")
    assert bench.log("wer,item\na,b\n", columns={"user": "WER"}).history("a") == ["b"]
    assert "Did you mean stars" in bench.refusal(LOG, columns={"rating": "starz"})
    assert "rating" not in bench.log(LOG, columns={"rating": ""}).columns
    expected = bench.log(LOG).fingerprint
    assert bench.log(BODY, header=["user", "item", "rating", "time"]).fingerprint == expected
    assert "line 2: the text is not UTF-8" in bench.refusal(LOG.encode("cp1252"))
    assert bench.log(LOG.encode("utf-16"), encoding="utf-16").fingerprint == expected


def test_other_columns_are_kept_whatever_their_names(bench):
    data = bench.log('user,item,"Gift ""Wrap"";--",split,Größe\nu,a,it\'s,x,L\n')
    assert data.table.select(["gift_wrap", "row_split", "größe", "split"]).to_pylist() == [
        {"gift_wrap": "it's", "row_split": "x", "größe": "L", "split": "train"}
    ]


TOP = 'Report\nuser,item,rating,review\nu,a,1,"two\nlines"\n\n'  # the next row is on line 6


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("u,b,1", "has 3 fields"),
        ("u,b,1,x,y", "has 5 fields"),
        ("u,b,good,x", "cannot read 'good' as a rating"),
        ('u,b,"1,234",x', "cannot read '1,234' as a rating"),
        ('u,"[1, 2]",1,x', "the item is a list"),
        ("u,,1,x", "the item is missing"),
        ("u," + "b" * 1001 + ",1,x", "limit of 1,000 bytes"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_row_is_named_or_counted(bench, row, cause):
    text = f"{TOP}{row}\nu,c,2,x\n"
    message = bench.refusal(text)
    assert "log.csv, line 6: " in message and cause in message
    data = bench.log(text, skip_bad_rows=True)
    assert data.history("u") == ["a", "c"]
    assert (data.summary.rows_read, data.summary.dropped) == (3, {"malformed": 1})


@pytest.mark.parametrize("rest", ["\nu,c,2,x\n", "", '\nu,c,2,"y"\nu,d,2,x\n'])
def test_an_open_quote_never_swallows_rows(bench, rest):
    assert "line 6: a quoted field" in bench.refusal(f'{TOP}u,b,1,"open{rest}', skip_bad_rows=True)


def test_quotes_can_be_plain_text(bench):
    data = bench.log('user\titem\nu\t"12 inch\nu\tb\n', "log.tsv", quotes=False)
    assert data.history("u") == ['"12 inch', "b"]


@pytest.mark.parametrize("line", ['{"user": "u", "item": ', "[1]", "oops", '{"user": "u"}'])
def test_a_bad_json_line_is_named_or_counted(bench, line):
    text = f'{{"user": "u", "item": "a"}}\n\n{line}\n{{"user": "u", "item": "b"}}\n'
    assert "log.jsonl, line 3: " in bench.refusal(text, "log.jsonl")
    data = bench.log(text, "log.jsonl", skip_bad_rows=True)
    assert (data.history("u"), data.summary.dropped) == (["a", "b"], {"malformed": 1})


def test_a_zip_that_needs_a_password_or_another_program_is_refused(bench):
    for place, value, message in ((8, 1, "is encrypted"), (10, 9, "Unpack it")):  # its flags; Deflate64
        archive = bytearray(zipped(LOG))
        archive[archive.index(b"PK\x01\x02") + place] = value
        assert message in bench.refusal(bytes(archive), "log.zip")


def test_damaged_and_oversized_files_are_refused(bench):
    assert "Cannot read" in bench.refusal(gzip.compress(LOG.encode() * 50)[:-12], "log.csv.gz")
    assert "Cannot read" in bench.refusal(SAVED["log.csv.zst"][:-5], "log.csv.zst")
    assert "Cannot read" in bench.refusal(b"PAR1 and no more", "log.parquet")
    assert "has no rows" in bench.refusal(HEADER)
    assert "Save it as CSV" in bench.refusal(b"PK", "log.xlsx")
    assert "two columns named item" in bench.refusal("user,item,Item\na,b,c\n")
    assert "line 6: the row is longer than the limit of 16 MiB" in bench.refusal(LOG + "x" * (MAX_ROW + 1))
    big = parquet({"user": ["u"], "item": ["a"], "note": ["x" * MAX_ROW]})
    assert "row 1: the row is longer" in bench.refusal(big, "log.parquet")
    assert len(bench.log(f"user,item,note\nu,a,{'x' * 5_000_000}\n").history("u", "note")[0]) == 5_000_000
