"""Recent popularity, beside a count made row by row."""

import numpy as np

from p5_jax.counts.trends import MEMORIES, Trends


def test_counts_decay_and_hold_only_earlier_training_targets(shop):
    rows = shop.rows("train")
    times = np.array([*np.quantile(shop.time[rows], [0, 0.3, 0.9], method="lower"), np.nan])
    items = np.tile(np.arange(shop.num_items + 2), (len(times), 1))  # two of them are new
    for memory, found in zip(MEMORIES, Trends(shop).at(items, times), strict=True):
        for time, counts in zip(np.nan_to_num(times, nan=np.inf), found, strict=True):
            earlier = rows[shop.time[rows] < time]
            since = (shop.time[earlier] >= shop.time[earlier, None]).sum(1)
            weights = np.exp(-since / (memory * (len(rows) + 1)))
            np.testing.assert_allclose(
                counts, np.bincount(shop.item[earlier], weights, items.shape[1]), 1e-4, 1e-6
            )
    np.testing.assert_array_equal(Trends(shop).final(items[0]), counts)


def test_a_held_out_list_knows_no_trend_after_its_history(shop, make_builder):
    sampler = make_builder().sampler
    records = sampler.plain(shop.rows("test"))
    np.testing.assert_array_equal(
        records.histories(shop.num_items).listed_at, shop.time[shop.history_end[records.row] - 1]
    )
    assert np.isnan(sampler.futures(np.arange(3)).histories(shop.num_items).listed_at).all()
