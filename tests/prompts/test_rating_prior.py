import numpy as np
import pytest

from p5_jax.data.dataset import TRAIN
from p5_jax.priors.ratings import RatingPrior


def test_a_leaning_is_a_shrunk_mean_of_other_training_ratings(shop):
    prior, train = RatingPrior.of(shop), shop.split == TRAIN
    standard = (shop.rating - shop.rating[train].mean()) / shop.rating[train].std()
    rows = np.arange(40)  # of all three splits
    found = prior.users.of(shop.user[rows], prior.standardised[rows])
    for row in rows:
        others = standard[train & (shop.user == shop.user[row]) & (np.arange(len(train)) != row)]
        assert found[row] == pytest.approx(others.sum() / (len(others) + 4))


def test_only_prompts_that_ask_for_a_rating_carry_it(make_prompter):
    prompter = make_prompter()
    cases = prompter.sampler.plain(prompter.data.rows("test"))
    levels = {
        p: prompter.inputs(prompter.templates[p], cases)[0]["inputs_leaning"].padded()[:, 0]
        for p in ("1-6", "2-3")
    }
    assert np.corrcoef(levels["1-6"], cases.rating)[0, 1] > 0.4 and set(levels["2-3"]) == {1}
