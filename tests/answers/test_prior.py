"""The prior's terms, beside dense arithmetic."""

import numpy as np

from p5_jax.answers.prior import PROFILE_TERM, HistoryFeatures
from p5_jax.counts.item_text import text_rows
from p5_jax.counts.neighbours import neighbours_of


def test_the_profile_term_is_the_text_similarity_to_a_whole_history(shop, make_builder):
    records, texts = make_builder().sampler.plain(shop.rows("test")[:5]), text_rows(shop)
    records = records.with_histories(lambda x: x.head(x.lengths * (np.arange(5) > 0)))  # the first has none
    features = HistoryFeatures(neighbours_of(shop), records.histories(shop.num_items), None, None, texts)
    items = np.random.default_rng(0).integers(shop.num_items, size=(5, 7))
    pool = features.pool(items, np.zeros(items.shape))
    cosines, found = (texts @ texts.T).toarray(), pool.terms[..., pool.names.index(PROFILE_TERM)]
    assert not found[0].any() and found[1:].any()
    for history, own, scores in list(zip(records.history.tolist(), items, found, strict=True))[1:]:
        weights = 0.97 ** np.arange(len(history))[::-1]
        np.testing.assert_allclose(scores, weights @ cosines[history][:, own] / weights.sum() ** 0.5, 1e-4)
