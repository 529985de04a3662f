import numpy as np
import pytest

from p5_jax.counts.ratings import RatingBiases
from p5_jax.data.dataset import TRAIN


def test_a_leaning_is_a_shrunk_mean_of_other_training_ratings(shop):
    prior, train = RatingBiases.of(shop), shop.split == TRAIN
    standard = (shop.rating - shop.rating[train].mean()) / shop.rating[train].std()
    rows = np.arange(40)  # of all three splits
    found = prior.users.of(shop.user[rows], prior.standardised[rows])
    for row in rows:
        others = standard[train & (shop.user == shop.user[row]) & (np.arange(len(train)) != row)]
        assert found[row] == pytest.approx(others.sum() / (len(others) + 4))


def test_only_prompts_that_ask_for_a_rating_carry_it(make_builder):
    builder = make_builder()
    records = builder.sampler.plain(builder.data.rows("test"))
    levels = {
        p: builder.inputs(builder.templates[p], records)[0]["inputs_leaning"].padded()[:, 0]
        for p in ("1-6", "2-3")
    }
    assert np.corrcoef(levels["1-6"], records.rating)[0, 1] > 0.4 and set(levels["2-3"]) == {1}


def test_lately_reads_only_what_comes_before_the_row(shop):
    prior, row = RatingBiases.of(shop), shop.rows("test")[:1]
    user, item = shop.user[row], shop.item[row]
    earlier = np.arange(row[0] - 1, shop.offsets[user[0]] - 1, -1)
    above = (shop.rating[earlier] - prior.mean) / prior.deviation - prior.items.of(
        shop.item[earlier], prior.standardised[earlier]
    )
    weights = 0.7 ** np.arange(len(earlier))
    assert prior.terms(shop, user, item, row)[0, 2] == pytest.approx(weights @ above / (weights.sum() + 1))
    assert prior.terms(shop, user * 0 - 1, item, row * 0 - 1)[0, [0, 2]].tolist() == [0, 0]
