"""The prior and the filters, against dense arithmetic."""

import dataclasses
import types

import numpy as np
import pytest

from p5_jax.answers.calibration import Serving, inherited, prior_figures
from p5_jax.answers.prior import FEATURES, CandidatePool
from p5_jax.counts import rules
from p5_jax.counts.neighbours import Neighbours, heaviest, neighbours_of
from p5_jax.decoding.predictor import Predictor
from p5_jax.decoding.ranker import HIDDEN, KEPT, Ranker
from p5_jax.ragged import Ragged


@pytest.fixture(scope="module", params=["tokens", "codes"])
def setting(request, make_builder, make_model, shop):
    builder = make_builder(item_ids=request.param)
    ranker = Ranker(Predictor(make_model(builder), builder), neighbours_of(shop))
    asked = ranker.ask(builder.templates["2-3"], builder.sampler.plain(shop.rows("test")[:8]))
    exact = ranker.predictor.distribution(asked.prompts, asked.field)
    return types.SimpleNamespace(ranker=ranker, asked=asked, exact=exact)


def test_transitions_are_the_designs_counts(shop, monkeypatch):
    counts = np.zeros((shop.num_items, shop.num_items))
    for start, end in zip(shop.offsets, shop.train_end, strict=False):
        for first in range(start, end):
            for second in range(first + 1, min(end, first + 11)):
                counts[shop.item[first], shop.item[second]] += 1 / (second - first)
    seen = np.maximum(shop.popularity, 1)
    monkeypatch.setattr(rules, "_BLOCK_ROWS", 100)
    expected = (counts + counts.T / 2) / seen[:, None] ** 0.5 / seen**0.2
    np.testing.assert_allclose(rules.Rules(shop).transitions.toarray(), expected, atol=1e-5)


def test_neighbours_are_each_rows_heaviest_and_survive_a_file(shop, tmp_path):
    found = neighbours_of(shop)
    whole, short = found.transitions.toarray(), heaviest(found.transitions, 5).toarray()
    np.testing.assert_array_equal(np.sort(short)[:, -5:], np.sort(whole)[:, -5:])
    assert (short > 0).sum(1).max() == 5
    with (tmp_path / "n").open("wb") as file:
        found.save(file)
    with (tmp_path / "n").open("rb") as file:
        assert (Neighbours.load(file).text != found.text).nnz == 0


def test_the_priors_list_is_the_weighted_sum_of_the_model_and_the_baselines_scores(setting, shop):
    history, dense = setting.asked.history, rules.Rules(shop)
    recent = rules.recent(history.values, history.starts + history.lengths, history.lengths, shop.num_items)
    seen = history.marks(shop.num_items).toarray()
    total = 0.7 * setting.exact + 2 * dense.by_transitions(recent) + 3 * dense.by_text(recent) - seen
    weights = np.array([{"model": 0.7, "transitions": 2, "text": 3, "seen": -1}.get(x, 0) for x in FEATURES])
    hidden, kept = setting.ranker.all_items(setting.asked, (HIDDEN, KEPT), shop.num_items)
    for ranked, scores in ((kept, total), (hidden, np.where(seen, -np.inf, total))):
        assert ranked.by(weights).items[:, :20].tolist() == np.argsort(-scores)[:, :20].tolist()
        np.testing.assert_allclose(ranked.by(weights).scores[:, :20], -np.sort(-scores)[:, :20], atol=1e-4)


def test_filters_remove_items_and_change_no_score(setting, shop):
    allowed, best = np.arange(shop.num_items) % 3 == 0, np.argsort(-setting.exact)
    excluded = Ragged.from_lists([row[: 5 * user].tolist() for user, row in enumerate(best)])
    asked = dataclasses.replace(setting.asked, excluded=excluded, allowed=allowed)
    (ranked,) = setting.ranker.all_items(asked, [HIDDEN], 20)
    for user, row in enumerate(best):
        left = [i for i in row if allowed[i] and i not in [*excluded.row(user), *asked.history.row(user)]]
        assert [item for item in ranked.alone.items[user] if item >= 0] == left
        assert sorted(item for item in ranked.pool.items[user] if item >= 0) == sorted(left)
        np.testing.assert_allclose(
            ranked.alone.scores[user, : len(left)], setting.exact[user, left], atol=1e-4
        )


def test_fitting_recovers_planted_weights():
    rng = np.random.default_rng(0)
    features, planted = rng.normal(size=(4000, 12, len(FEATURES))), rng.normal(0, 0.5, len(FEATURES))
    targets = (features @ planted + rng.gumbel(size=(4000, 12))).argmax(1)
    pool = CandidatePool(np.tile(np.arange(12), (4000, 1)), features.astype(np.float32))
    np.testing.assert_allclose(pool.fit(targets), planted, atol=0.08)


def test_the_prior_is_on_only_where_validation_gains():
    figures = {"valid/ndcg/hidden": 0.1, "valid/ndcg/hidden+prior": 0.09, "valid/repeats": 0.3}
    figures |= {"valid/ndcg/kept": 0.08, "valid/ndcg/kept+prior": 0.2}
    figures |= prior_figures(HIDDEN, np.ones(len(FEATURES))) | prior_figures(KEPT, np.ones(len(FEATURES)))
    for serving in (Serving.of(figures), Serving.of(inherited(figures, prior=True))):
        assert (serving.gains, serving.hide_seen) == ({KEPT}, False)
    assert Serving.of(figures | {"valid/repeats": 0}).hide_seen
    assert Serving.of(inherited(figures, prior=False)) == Serving(True, {}, frozenset(), {})
