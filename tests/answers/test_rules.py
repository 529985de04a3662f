"""Business rules and reasons, against plain Python, with made-up scores in a model's place."""

import collections
import math

import numpy as np
import pyarrow as pa
import pytest

from p5_jax.answers.because import reasons
from p5_jax.answers.business_rules import BusinessRules
from p5_jax.answers.filters import Filters
from p5_jax.answers.reranking import reranked
from p5_jax.decoding.predictor import Ranking
from p5_jax.errors import P5Error
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.ragged import Ragged

COLUMNS = {
    "item_id": ["a", "A", "7", "d", "e"],
    "brand": ["Acme", "ACME", "O'Neil", None, "x' OR 1=1 --"],
    "price": ["$1,250.00", "9.5", "12", "n/a", None],
    "stock": ["0", "3", "10", None, "-1"],
    "categories": ["Hair > Shampoo", "Hair > Oil | Bath", "Comedy, Drama", "Bath > Oil", None],
    "launched": ["2026-01-05", "2026-11-30 10:00", None, "2025-01-01", "2027-01-01"],
    "euros": ["1.200", "9,50", "\uff11\uff12", "1,250", None],
    "units": ["1.200", "3", None, None, None],
    "active": ["TRUE", "no", "1", None, "0"],
}


@pytest.fixture(scope="module")
def catalogue(shop):
    rest = {name: [*cells, *[None] * (shop.num_items - 5)] for name, cells in COLUMNS.items()}
    return shop.with_items(pa.table(rest), "rules")


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"stock": {"gt": 0}}, [1, 2]),
        ('{"stock": {"gte": 0, "lt": "10"}}', [0, 1]),
        ({"stock": 10.0}, [2]),
        ({"price": {"gt": 10}}, [0, 2]),
        ({"euros": {"gt": 10}}, [0, 2]),
        ({"brand": "acme"}, [0, 1]),
        ({"Manufacturer": {"not_in": ["Acme"]}}, [2, 3, 4]),
        ({"brand": "x' OR 1=1 --"}, [4]),
        ({"brand": {"contains": "'n"}}, [2]),
        ({"brand": {"contains": ".*"}}, []),
        ({"brand": {"exists": False}}, [3]),
        ({"item_id": ["a", 7]}, [0, 2]),
        ({"category": "Oil"}, [1, 3]),
        ({"categories": ["Hair > Oil", "Drama"]}, [1, 2]),
        ({"launched": {"lte": "2026-11-30"}}, [0, 1, 3]),
        ({"active": True}, [0, 2]),
        ({"any": [{"stock": {"lt": 0}}, {"brand": "Acme"}], "active": False}, [1, 4]),
    ],
)
def test_conditions(catalogue, where, expected):
    allowed = BusinessRules.of(where).added_to(Filters(), catalogue).allowed
    assert np.flatnonzero(allowed[:5]).tolist() == expected


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"where": "stock > 0"}, "never code"),
        ({"where": {"stok": 1}}, "Did you mean stock"),
        ({"where": {"stock": {"$gt": 1}}}, "Did you mean gt"),
        ({"where": {"brand": {"gt": 1}}}, "and not numbers"),
        ({"where": {"stock": {"gt": math.nan}}}, "finite number"),
        ({"where": {"stock": {"gt": 10**400}}}, "finite number"),
        ({"where": {"units": {"gt": 2}}}, "thousands or decimals"),
        ({"where": {"stock": None}}, "use exists"),
        ({"where": {"launched": {"gt": "2026-02-30"}}}, "no day of the calendar"),
        ({"where": {"any": [{"any": [{"any": [{"any": [{"stock": 1}]}]}]}]}}, "too large"),
        ({"boost": {"where": {}, "by": 0}}, "must be a factor"),
        ({"boost": [{"brand": "Acme"}]}, "needs the keys where and by"),
        ({"cap": {"brand": 0}}, "whole number from 1"),
        ({"cap": ["brand"]}, "must map"),
    ],
)
def test_a_bad_rule_is_refused_by_name(catalogue, rules, message):
    with pytest.raises(P5Error, match=message):
        BusinessRules.of(**rules).added_to(Filters(), catalogue)


@pytest.mark.parametrize("count", [1, 6, 40])
def test_rules_apply_before_the_cut(shop, count):
    rows, scores = shop.items.to_pylist(), np.random.default_rng(0).normal(size=(7, shop.num_items))
    brand, excluded = rows[0]["brand"], Ragged.from_matrix(scores.argmax(1)[:, None])
    boosts = [{"where": {"brand": brand}, "by": 1000}, {"where": {"categories": "Coffee"}, "by": 0.01}]
    rules = BusinessRules.of({"price": {"lt": 80}}, boosts, {"brand": 2, "categories": 3})

    def ranker(index, own):
        return Ranking.best(scores[index], own.count, own.excluded, own.allowed)

    found = reranked(ranker, len(scores), rules.added_to(Filters(excluded=excluded, count=count), shop))
    lifts = [math.log(1000 ** (x["brand"] == brand) * 0.01 ** (x["categories"] == "Coffee")) for x in rows]
    for own, items in zip(scores, found.items, strict=True):
        expected, used = [], collections.Counter()
        for item in np.argsort(-own - lifts):
            row = rows[item]
            has_room = used[row["brand"]] < 2 and used[row["categories"]] < 3
            if item != own.argmax() and float(row["price"]) < 80 and has_room:
                used.update([row["brand"], row["categories"]])
                expected.append(item)
        assert items[items >= 0].tolist() == expected[:count]


def test_the_reasons_are_the_items_whose_loss_costs_most():
    effects = np.zeros((30, 3))
    effects[[4, 9, 2], 0], effects[9, 1], effects[4, 2] = (1, 2, 0.1), 0.5, -1
    history = Ragged.from_lists([[2, 4, 9, 4], [9], []])
    records = RecordBatch.of(np.full(3, -1), np.full(3, -1), [None] * 3, history)

    def score(some, items):
        return np.take_along_axis(some.history.marks(30) @ effects, items, 1)

    listed = np.array([[0, 1, 2], [1, -1, -1], [0, -1, -1]])
    assert reasons(score, records, listed, None) == [[[9, 4], [9], []], [[9]], [[]]]
