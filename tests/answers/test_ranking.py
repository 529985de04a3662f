"""The prior and the filters, against dense arithmetic."""

import types

import numpy as np
import pytest

from p5_jax.answers.all_items import AllItems
from p5_jax.answers.calibration import HIDDEN, KEPT, Calibration
from p5_jax.answers.filters import Filters
from p5_jax.answers.kind import Query
from p5_jax.answers.kinds import kind_of
from p5_jax.answers.prior import CandidatePool
from p5_jax.counts import rules
from p5_jax.counts.neighbours import Neighbours, heaviest, neighbours_of
from p5_jax.ragged import Ragged

WEIGHTS = {"model": 0.7, "transitions": 2, "text": 3, "seen": -1}


@pytest.fixture(scope="module", params=["tokens", "codes"])
def setting(request, make_builder, make_answerer, shop):
    builder = make_builder(item_ids=request.param)
    answerer = make_answerer(builder, Calibration(True, {HIDDEN: WEIGHTS, KEPT: WEIGHTS}, [HIDDEN, KEPT]))
    kind, records = AllItems(builder, builder.templates["2-3"]), builder.sampler.plain(shop.rows("test")[:8])
    exact = answerer.predictor.distribution(
        builder.inputs(kind.template, records)[0], answerer.trie(kind.field)
    )
    return types.SimpleNamespace(
        answer=lambda *filters: kind.answer(answerer, Query(records, filters)),
        history=records.history,
        exact=exact,
    )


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
    dense, recent = rules.Rules(shop), rules.recent(setting.history, shop.num_items)
    seen = setting.history.marks(shop.num_items).toarray()
    total = 0.7 * setting.exact + 2 * dense.by_transitions(recent) + 3 * dense.by_text(recent) - seen
    hidden, kept = setting.answer(Filters(hide_seen=True, count=20), Filters(count=20))
    for answers, scores in ((kept, total), (hidden, np.where(seen, -np.inf, total))):
        assert answers.served.items.tolist() == np.argsort(-scores)[:, :20].tolist()
        np.testing.assert_allclose(answers.served.scores, -np.sort(-scores)[:, :20], atol=1e-4)


def test_filters_remove_items_and_change_no_score(setting, shop):
    allowed, best = np.arange(shop.num_items) % 3 == 0, np.argsort(-setting.exact)
    excluded = Ragged.from_lists([row[: 5 * user].tolist() for user, row in enumerate(best)])
    (answers,) = setting.answer(Filters(True, allowed, excluded))
    for user, row in enumerate(best):
        left = [i for i in row if allowed[i] and i not in [*excluded.row(user), *setting.history.row(user)]]
        assert [item for item in answers.alone.items[user] if item >= 0] == left
        assert sorted(item for item in answers.served.items[user] if item >= 0) == sorted(left)
        np.testing.assert_allclose(
            answers.alone.scores[user, : len(left)], setting.exact[user, left], atol=1e-4
        )


def test_fitting_recovers_planted_weights():
    rng = np.random.default_rng(0)
    names = ("model", "transitions", "text", "popularity", "seen")
    terms, planted = rng.normal(size=(4000, 12, len(names))), rng.normal(0, 0.5, len(names))
    records = types.SimpleNamespace(item=(terms @ planted + rng.gumbel(size=(4000, 12))).argmax(1))
    pool = CandidatePool(np.tile(np.arange(12), (4000, 1)), terms.astype(np.float32), names)
    np.testing.assert_allclose(list(pool.fit(records, slice(None)).values()), planted, atol=0.08)


@pytest.mark.parametrize(
    ("prompt", "listed", "kind"),
    [
        ("2-3", None, "AllItems"),
        ("2-3", True, "Listed"),
        ("5-5", None, "Listed"),
        ("5-1", None, "YesNoRanked"),
        ("5-1", False, "Choice"),
        ("1-4", True, "Choice"),
        ("1-6", True, "Rating"),
        ("3-7", None, "Text"),
    ],
)
def test_a_prompts_kind_follows_from_its_target_and_its_candidates(make_builder, prompt, listed, kind):
    builder = make_builder()
    assert type(kind_of(builder, builder.templates[prompt], listed)).__name__ == kind
