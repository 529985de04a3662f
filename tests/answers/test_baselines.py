"""The ranking baselines in a large catalogue, where they score only a shortlist."""

import numpy as np
import pyarrow as pa

from p5_jax.answers import ranking_baselines
from p5_jax.answers.all_items import AllItems
from p5_jax.answers.baselines import Baselines
from p5_jax.data.dataset import Dataset
from p5_jax.data.prepare.pipeline import prepare

ITEMS, USERS, LENGTH = 30_000, 64, 25


def test_a_shortlist_gives_the_lists_that_scoring_every_item_gives(make_builder, tmp_path, monkeypatch):
    rng, ids = np.random.default_rng(0), np.char.add("i", np.arange(ITEMS).astype(str))
    words = np.char.add("w", rng.integers(3000, size=(ITEMS, 4)).astype(str))
    bought = rng.zipf(1.2, USERS * LENGTH) % ITEMS
    log = pa.table({"user": np.arange(USERS).repeat(LENGTH) + 1, "item": ids[bought]})
    items = pa.table({"item": ids, "title": list(map(" ".join, words))})
    builder = make_builder(Dataset(prepare(log, tmp_path / "data", items=items).path))
    kind, records = (
        AllItems(builder, builder.templates["2-3"]),
        builder.sampler.plain(builder.data.rows("test")),
    )

    def lists():
        baselines = Baselines(builder)
        baselines.ranking.text_weight = 0.4
        widest = max(len(block.columns) for block in baselines.ranking.blocks(records))
        return widest, kind.baselines(baselines, records)

    widest, short = lists()
    monkeypatch.setattr(ranking_baselines, "_SMALL_CATALOGUE", ITEMS)
    every, full = lists()
    assert widest < ITEMS // 5 and every == ITEMS
    assert list(short) == ["popularity", "buy again", "rule A", "rule B"]
    for name, rankings in short.items():
        for own, exact in zip(rankings, full[name], strict=True):
            np.testing.assert_allclose(own.scores, exact.scores, rtol=1e-5, err_msg=name)
