import pytest

from p5_jax.data.dataset import Dataset
from p5_jax.data.prepare.lists import read_items
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.errors import P5Error


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("14\nGame\n007\n", ["14", "Game", "007"]),
        ("Game\n14\n", ["Game", "14"]),
        ("SKU\n14\n", ["14"]),
        ("007,\n14,\n", ["007", "14"]),
        ("item_id\n14.0\n15.0\n", ["14", "15.0"]),
        ("Stock report\nsku\n14\n", ["14"]),
        ("14.0\n", ["14"]),
        (",item_id\n0,Game\n1,007\n", ["Game", "007"]),
        (",0\n0,Game\n1,007\n", ["Game", "007"]),
        (";sku;note\n0;Game;x\n", ["Game"]),
        ("sku,name\n", []),
        ("item_id\n", []),
        ("", []),
    ],
)
def test_no_id_is_taken_for_a_heading(tmp_path, text, ids):
    (tmp_path / "log.csv").write_text("user,item\nu,14\nu,Game\nu,007\n")
    (tmp_path / "list.txt").write_text(text)
    data = Dataset(prepare(tmp_path / "log.csv", tmp_path / "data").path)
    assert read_items(tmp_path / "list.txt", data) == ids


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item_id\nx\ny\n", r"No ID in .*/list\.txt \(such as 'x'\) is an item"),
        ("a\n7\n", "has '7' where the data has '007'"),
        ("A\n007\n", "has 'A' where the data has 'a'"),
        ("a\n9.78045E+12\n", "has lost digits"),
        (
            "colour,size\nred,L\n",
            r"/list\.txt has no item column among 'colour', 'size'\. Name it item_id\.$",
        ),
        ("sku,size\na,L\nb,L,L\n", r"/list\.txt, line 3: the row has 3 fields, and the header has 2\.$"),
    ],
)
def test_a_wrong_list_stops_with_no_advice_on_flags(bench, text, message):
    with pytest.raises(P5Error, match=message):
        read_items(bench.write("list.txt", text), bench.log("user,item\nu,a\nu,007\n"))
