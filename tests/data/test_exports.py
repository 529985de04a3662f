"""Exports that could be misread in silence, and the flags that read them."""

import json

import pyarrow as pa
import pytest

from p5_jax.cli.main import main
from p5_jax.errors import P5Error


def test_whole_numbers_written_as_floats(bench):
    items = bench.write("items.csv", "item,title\n5.0,Five\n")
    data = bench.prepare(
        [bench.write("a.csv", "user,item\n1.0,5.0\n"), bench.write("b.csv", "user,item\n1,6\n")], items=items
    )
    assert (data.history("1"), data.facts("item", "title")["5"]) == (["5", "6"], "Five")
    assert bench.log("user,item\nu,1.0\nu,1.5\nu,1\n").history("u") == ["1.0", "1.5", "1"]


def test_ids_that_a_spreadsheet_has_damaged(bench):
    assert "line 3: item is 4,00638E+12" in bench.refusal(
        "user;item\nu;12E3\nu;4,00638E+12\n", skip_bad_rows=True
    )
    items = bench.write("items.csv", "item,title\n007,Bond\n12,Twelve\n")
    assert "leading zeros" in bench.refusal("user,item\nu,7\nu,12\n", items=items)
    assert "No ID in" in bench.refusal("user,item\nu,a\n", items=items)


@pytest.mark.parametrize(
    ("cells", "separator"), [("A1 A2,A3 A10", " "), ("1|2,30|4", "|"), ("tea;jam,jam;tea", ";")]
)
def test_a_list_in_a_cell(bench, cells, separator):
    text = "user,item\n" + "".join(f"u,{cell}\n" for cell in cells.split(","))
    assert f"--item-separator '{separator}'" in bench.refusal(text)
    assert bench.log(text, item_separator=separator).history("u") == cells.replace(",", separator).split(
        separator
    )
    assert bench.log(text, item_separator="").history("u") == cells.split(",")


def test_an_array_from_postgresql(bench):
    text = 'user,item\nu,"{tea,jam}"\n'
    assert "--item-separator ','" in bench.refusal(text)
    assert bench.log(text, item_separator=",").history("u") == ["tea", "jam"]


def test_titles_are_no_lists(bench):
    titles = ["Matrix, The", "Fly, The", "Apollo 13", "Blade Runner 2049"]
    assert bench.log("user,item\n" + "".join(f'u,"{title}"\n' for title in titles)).history("u") == titles


ORDERS = [
    {"id": 1, "user": "u", "time": 1, "line_items": [{"id": 8, "sku": "a", "name": "Axe", "quantity": 2}]},
    {
        "id": 2,
        "user": "u",
        "time": 2,
        "line_items": [{"id": 9, "sku": s, "name": s, "quantity": 1} for s in "bc"],
    },
]


def test_a_list_in_json_or_arrow_gives_a_row_for_each_entry(bench):
    data = bench.log(json.dumps(ORDERS), "log.json")
    assert (sorted(data.history("u")), data.history("u", "quantity")) == (["a", "b", "c"], [2, 1, 1])
    assert data.facts("item", "title")["a"] == "Axe" and data.summary.rows_read == 3
    assert bench.prepare(pa.Table.from_pylist(ORDERS)).fingerprint == data.fingerprint
    lines = '{"user": "u", "items": [1, "b"]}\n{"user": "u", "items": []}\n'
    assert "line 2: the item is missing" in bench.refusal(lines, "log.jsonl")
    assert bench.log(lines, "log.jsonl", skip_bad_rows=True).history("u") == ["1", "b"]


@pytest.mark.parametrize("separator", [",", "\t"])
def test_stray_quotes_swallow_no_rows(bench, separator):
    text = 'user,item,note\nu,a,"Hi\nu,b,x\nu,c,7"\n'.replace(",", separator)
    assert "line 2: a quote opens" in bench.refusal(text, skip_bad_rows=True)
    assert bench.log(text, quotes=False).history("u") == ["a", "b", "c"]
    assert bench.log(text, escape='"').history("u") == ["a"]


def test_a_header_among_the_rows(bench):
    assert "look like rows" in bench.refusal("1,a\n2,b\nuser,item\nv,c\n")


def test_each_file_has_its_own_dialect(bench, capsys):
    log = bench.write("log.txt", "René 1\n".encode("cp1252"))
    items = bench.write("items.csv", 'item;title\n1;"Café \\"Noir\\""\n')
    settings = {"header": "user,item", "encoding": "cp1252", "separator": "space", "escape": "\\"}
    data = bench.prepare(log, items=items, **settings)
    assert (data.history("René"), data.facts("item", "title")) == (["1"], {"1": 'Café "Noir"'})
    items.write_bytes(items.read_text("utf-8").encode("utf-16"))
    flags = [f"--{flag}={value}" for flag, value in settings.items()]
    command = ["prepare", str(log), "--items", str(items), "--out", str(bench.folder / "data"), *flags]
    assert main(command) == 2 and "--encoding items.csv=NAME" in capsys.readouterr().err
    assert main([*command, "--encoding", "items.csv=utf-16"]) == 0
    assert data.fingerprint in (bench.folder / "data/manifest.json").read_text()
    assert "not among the files" in bench.refusal("user,item\nu,a\n", encoding="other.csv=cp1252")
    assert "--separator" in bench.refusal("u a\n", header="user,item")


def test_parts_are_read_in_counting_order_and_none_is_passed_over(bench):
    files = [bench.write(f"logs/day{n}.csv", f"user,item\nu,{n}\n") for n in (10, 9, 1)]
    assert bench.prepare(bench.folder / "logs").history("u") == ["1", "9", "10"]
    assert bench.prepare(files).history("u") == ["10", "9", "1"]
    with pytest.raises(P5Error, match="given twice"):
        bench.prepare([*files, bench.folder / "logs"])
    with pytest.raises(P5Error, match="no column user, which is the user in other files"):
        bench.prepare([bench.write("new.csv", "username,item\nv,1\n"), *files])
    bench.write("logs/day11.xlsx", "")
    with pytest.raises(P5Error, match=r"day11\.xlsx may hold rows"):
        bench.prepare(bench.folder / "logs")


def test_a_folder_named_as_movielens_may_have_more_parts(bench):
    for name, text in {
        "ratings": "user,item\nu,a\n",
        "later": "item,user\nb,u\n",
        "movies": "item,title\na,A\n",
    }.items():
        bench.write(f"logs/{name}.csv", text)
    assert sorted(bench.prepare(bench.folder / "logs").history("u")) == ["a", "b"]


def test_movielens_100k_has_titles(bench):
    bench.write("ml/u.data", "1\t7\t3\t881250949\n")
    bench.write("ml/u.item", ("7|Été (1995)|01-Jan-1995||x" + "|0" * 19 + "\n").encode("latin-1"))
    assert bench.prepare(bench.folder / "ml").facts("item", "title") == {"7": "Été (1995)"}


def test_the_catalogue_is_the_item_file(bench):
    items = bench.write("items.csv", "sku,description\na,Axe\nnew,Net\n-,-\nTotal,\n")
    assert bench.log("user,item\nu,a\n", items=items).facts("item", "title") == {"a": "Axe", "new": "Net"}
    assert bench.log("user,item\nu,a\n", items=items, min_count=1).num_items == 1
    assert bench.log("reviewerID,asin\nu,a\n", items=items).num_items == 1


SALES = """user,item,date,rating,Ship To
u,a,2024-01-01,5,Côte d'Ivoire
u,b,2024-02-01,3.0,UK
u,c,2024-03-01,10,
"""


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("ship_to=Côte d'Ivoire", "a"),
        (["Ship To=uk", "Ship To="], "bc"),
        ("ship_to != UK", "ac"),
        ("rating>=4", "ac"),
        ("rating=3", "b"),
        (["time>=2024-01-15", "date<2024-03-01"], "b"),
        ("ship_to!=' OR true --", "abc"),
    ],
)
def test_rows_are_filtered_by_their_columns(bench, where, kept):
    data = bench.log(SALES, where=where)
    assert ("".join(data.history("u")), data.summary.dropped.get("--where", 0)) == (kept, 3 - len(kept))


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("rating", "takes a column"),
        ("rating=>4", "takes a column"),
        ("ratng>4", "Did you mean rating"),
        ("rating>high", "a number or an ISO date"),
        ("ship_to>4", "line 2: --where cannot compare"),
        ("ship_to=Mars", "No rows are left: 3 --where"),
    ],
)
def test_a_wrong_filter(bench, where, cause):
    assert cause in bench.refusal(SALES, where=where)


def test_skipping_most_rows_is_refused(bench):
    assert "Most rows (20)" in bench.refusal(
        "user,item,rating\nu,a,1\n" + "u,b,good\n" * 20, skip_bad_rows=True
    )
