import pytest

from p5_jax.data.dataset import Dataset
from p5_jax.data.prepare.lists import read_items
from p5_jax.data.prepare.pipeline import prepare


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("14\nGame\n007\n", ["14", "Game", "007"]),
        ("Game\n14\n", ["Game", "14"]),
        ("SKU\n14\n", ["14"]),
        ("007,\n14,\n", ["007", "14"]),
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
