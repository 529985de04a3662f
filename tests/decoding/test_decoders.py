"""Every decoder against the full forward pass, with the trie's arithmetic redone in plain Python."""

import dataclasses
import types

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from p5_jax.answers.choice import log_odds
from p5_jax.answers.filters import Filters
from p5_jax.answers.kind import Query
from p5_jax.answers.ranking import YesNoRanked
from p5_jax.answers.rating import Rating
from p5_jax.decoding.predictor import Predictor
from p5_jax.decoding.trie import Trie
from p5_jax.model.dropout import Dropout
from p5_jax.model.history import view_of
from p5_jax.prompts import examples
from p5_jax.prompts.tokenizer import EOS
from p5_jax.ragged import Ragged

USERS = 4


@jax.jit
def _logits(model, batch):
    items = model.item_vectors()
    hidden = model(batch, items, Dropout())
    if items is None:
        return model.t5.logits(hidden), None
    query = model.item_head.ask(
        hidden, items, batch, view_of(model.spec, batch, batch["targets_segments"]), Dropout()
    )
    return model.t5.logits(hidden), model.item_head.root_logits(query, items)


def full_pass(model, prompts, answers):
    """Logits over text and then items, for each prompt with its own answer, one to a row."""
    batch = {name: x.padded(64) for name, x in prompts.items()} | {
        "targets": Ragged.from_lists(answers).padded(24)
    }
    batch |= {f"{side}_segments": np.sign(batch[side]) for side in ("inputs", "targets")}
    text, items = _logits(model, batch)
    return np.concatenate([text, items], -1) if model.item_head else np.asarray(text)


def top_of(answerer, prompts, count, hidden=None):
    return answerer.predictor.search(
        prompts, answerer.trie("item_number"), count, [hidden or Ragged.repeat([], USERS)]
    )[0][0]


def ratings(answerer, prompts, records):
    kind = Rating(answerer.builder, answerer.builder.templates["1-1"])
    return kind.answer(answerer, Query(records, [Filters()], prompts))[0].served


def brute_force(answerer, prompts, field):
    answers = [[*tokens, EOS] for tokens in answerer.builder.fields.table(field).tolist()]
    scores = np.zeros((USERS, len(answers)))
    for user in range(USERS):
        logits = full_pass(
            answerer.predictor.model, examples.take(prompts, np.full(len(answers), user)), answers
        )
        for index, answer in enumerate(answers):
            for place, token in enumerate(answer):
                allowed = sorted({other[place] for other in answers if other[:place] == answer[:place]})
                scores[user, index] += log_softmax(logits[index, place, allowed])[allowed.index(token)]
    return scores


@pytest.fixture(scope="module", params=["digits", "tokens"])
def setting(request, make_builder, make_answerer):
    # So small a vocabulary spells numbers in several pieces, and some IDs begin others.
    builder = make_builder(
        item_ids=request.param, rating_noise=True, vocabulary_size=520, share_prefixes=True, times=True
    )
    answerer = make_answerer(builder, decoder_layers=2, item_repeats=True, item_width=32)
    records = builder.sampler.plain(builder.data.rows("test")[:USERS])
    prompts = builder.inputs(builder.templates["2-3"], records)[0]
    assert (len(answerer.trie("item_number").levels) > 1) == (request.param == "digits")
    exact = brute_force(answerer, prompts, "item_number")
    return types.SimpleNamespace(
        answerer=answerer, predictor=answerer.predictor, records=records, prompts=prompts, exact=exact
    )


def test_a_wide_beam_equals_brute_force(setting):
    top = top_of(setting.answerer, setting.prompts, 100)
    assert top.items.tolist() == np.argsort(-setting.exact).tolist()
    np.testing.assert_allclose(top.scores, -np.sort(-setting.exact), atol=1e-4)
    np.testing.assert_allclose(np.exp(top.scores).sum(1), 1, atol=1e-4)


def test_hiding_items_changes_no_other_score(setting):
    top = top_of(setting.answerer, setting.prompts, 100, setting.records.history)
    for items, scores, exact, seen in zip(
        top.items, top.scores, setting.exact, setting.records.history.tolist(), strict=True
    ):
        expected = [item for item in np.argsort(-exact) if item not in seen]
        assert items.tolist() == expected + [-1] * len(seen)
        np.testing.assert_allclose(scores[: len(expected)], exact[expected], atol=1e-4)


def test_a_narrow_beam_yields_real_distinct_items_however_many_are_hidden(setting):
    best_first = np.argsort(-setting.exact)
    hidden = Ragged.from_lists(
        [[], best_first[1, :25].tolist(), best_first[2, :-3].tolist() * 2, best_first[3].tolist()]
    )
    top = top_of(setting.answerer, setting.prompts, 10, hidden)
    assert (top.items >= 0).sum(1).tolist() == [10, 10, 3, 0]
    for user, (items, scores) in enumerate(zip(top.items, top.scores, strict=True)):
        real = items[items >= 0]
        assert len(set(real) - set(hidden.row(user))) == len(real)
        np.testing.assert_allclose(scores[items >= 0], setting.exact[user, real], atol=1e-4)


def test_candidates_are_scored_exactly(setting):
    candidates = np.random.default_rng(0).integers(-1, setting.exact.shape[1], (USERS, 30))
    expected = np.where(candidates >= 0, np.take_along_axis(setting.exact, candidates, 1), -np.inf)
    np.testing.assert_allclose(
        setting.predictor.score(setting.prompts, setting.answerer.trie("item_number"), candidates),
        expected,
        atol=1e-4,
    )


def test_a_rating_is_the_expected_value_and_a_choice_its_log_odds(setting):
    answerer, prompts = setting.answerer, setting.prompts
    expected = np.exp(brute_force(answerer, prompts, "noisy_rating")) @ np.linspace(1, 5, 41)
    np.testing.assert_allclose(ratings(answerer, prompts, setting.records), expected, atol=1e-4)
    no, yes = brute_force(answerer, prompts, "is_item").T
    np.testing.assert_allclose(log_odds(answerer, prompts, "is_item"), yes - no, atol=1e-4)


def test_cached_greedy_decoding_equals_the_full_pass(setting):
    model = setting.predictor.model
    answers = setting.predictor.generate(setting.prompts, 24)
    assert min(map(len, answers)) > 3
    logits = full_pass(model, setting.prompts, answers)
    for answer, row in zip(answers, logits, strict=True):
        assert (
            np.minimum(answer, model.item_marker).tolist()
            == row[: len(answer), : model.spec.vocab_size].argmax(-1).tolist()
        )


def test_word_ids_reach_every_decoder(setting):
    answerer, prompts = setting.answerer, setting.prompts
    words = prompts["inputs_word_ids"]
    other = prompts | {"inputs_word_ids": Ragged(words.values + 100, words.starts, words.lengths)}
    loud = jax.tree.map(lambda x: x, setting.predictor.model)  # so that a word id can change a greedy choice
    loud.word_embedding[...] *= 30
    answerer = dataclasses.replace(answerer, predictor=Predictor(loud))
    for decode in (
        lambda prompts: top_of(answerer, prompts, 10).scores.tolist(),
        lambda prompts: ratings(answerer, prompts, setting.records).tolist(),
        lambda prompts: log_odds(answerer, prompts, "is_item").tolist(),
        lambda prompts: answerer.predictor.generate(prompts, 24),
    ):
        assert decode(prompts) != decode(other)


def test_the_worked_example_of_a_trie():
    trie = Trie(Ragged.from_lists([[5], [5, 6], [7, 8]]))
    assert [level.token.tolist() for level in trie.levels] == [[5, 7], [EOS, 6, 8]]
    assert [level.child_count.tolist() for level in trie.levels] == [[2], [2, 1]]


def test_yes_no_ranking_asks_about_each_candidate_in_turn(setting):
    answerer, template = setting.answerer, setting.answerer.builder.templates["5-1"]
    records = dataclasses.replace(
        setting.records, candidates=Ragged.from_lists([[3, 1, 4], [1, 5], [9, 2, 6], [5]])
    )
    ranking = YesNoRanked(answerer.builder, template).measure(answerer, records)[0].served
    assert [set(row) - {-1} for row in ranking.items.tolist()] == list(map(set, records.candidates.tolist()))
    for place, scores in ((0, ranking.scores[:, 0]), (1, ranking.scores[:3, 1])):
        asked = dataclasses.replace(records, item=np.maximum(ranking.items[:, place], 0))
        expected = log_odds(answerer, answerer.builder.inputs(template, asked)[0], "is_item")
        np.testing.assert_allclose(scores, expected[: len(scores)], atol=1e-4)
    assert (ranking.scores[:, 0] >= ranking.scores[:, 1]).all()
