"""Files of predictions as people save them."""

import pytest

from p5_jax.errors import P5Error
from p5_jax.evaluation.predictions import Predictions

CLEAN = '{"user_id": "1", "items": ["50", "café"]}\n{"user_id": "2", "item_id": "7", "rating": 4.5}\n'
FOUND = {"items": {("1", None): [("50", 0), ("café", -1)]}, "rating": {("2", "7"): 4.5}}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (path := tmp_path / "p.jsonl").write_bytes(content.encode() if isinstance(content, str) else content)
        return Predictions(path, None).given

    return read


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("user_id", "userId").replace("item_id", "Item ID"),
        CLEAN.replace('"1"', "1.0").replace('"50"', "50.0").replace('"7"', "7"),
        CLEAN.replace('"50"', '" 50 "').replace("4.5", '"4.5"'),
        CLEAN + CLEAN.replace("4.5", '"4.50"'),
    ],
)
def test_other_spellings_read_the_same(read, text):
    assert read(text) == FOUND


def test_gaps_are_kept_as_misses(read):
    found = read(CLEAN.replace("4.5", "NaN").replace('"50"', "null"))
    assert found == {"items": {("1", None): [("", 0), ("café", -1)]}, "rating": {("2", "7"): None}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "not text in UTF-8"),
        (CLEAN.encode("cp1252"), "not text in UTF-8"),
        ('[{"user_id": "1", "items": []}]', "line 1: This is not a JSON object"),
        (CLEAN.replace("4.5", "4,5"), "line 2: This is not JSON: Expecting .* column 46"),
        (CLEAN.replace('"50"', '["50", 0.9]'), "line 1: An ID in items is"),
        (CLEAN + CLEAN.replace("4.5", "4"), "line 4: This is a second, different rating"),
    ],
)
def test_a_refusal_names_its_cause(read, content, message):
    with pytest.raises(P5Error, match=message):
        read(content)
