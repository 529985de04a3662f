"""The predictor with fixed shapes, against the one that batch jobs use."""

import dataclasses

import numpy as np
import pytest

from p5_jax.decoding import online
from p5_jax.decoding.online import OnlinePredictor
from p5_jax.errors import P5Error
from p5_jax.model.heads.tables import with_spare_rows
from p5_jax.model.weights import weights_of
from p5_jax.ragged import Ragged


def test_a_search_down_codes_with_spare_rows_gives_the_same_answers(
    make_builder, make_answerer, shop, monkeypatch
):
    builder = make_builder(item_ids="codes")
    plain, records = make_answerer(builder, item_ids="codes"), builder.sampler.futures(np.arange(7))
    prompts, model = builder.inputs(builder.templates["2-14"], records)[0], plain.predictor.model
    allowed, candidates = np.arange(shop.num_items) % 3 > 0, np.tile(np.arange(-1, 19), (7, 1))
    asked = 20, [records.history], allowed, candidates
    (expected,), expected_scores = plain.predictor.search(prompts, plain.trie("item_number"), *asked)

    monkeypatch.setattr(online, "shapes", lambda usual, longest: ({}, {64: [1]}))
    monkeypatch.setattr(online, "_CANDIDATES", 8)
    monkeypatch.setattr(online, "_CLOSED", int(np.median(records.history.lengths)))
    fixed = OnlinePredictor(with_spare_rows(model.spec, weights_of(model), 100), 64, 64)
    trie = dataclasses.replace(plain, predictor=fixed, _tries={}).trie("item_number")
    (found,), scores = fixed.search(prompts, trie, *asked)
    np.testing.assert_array_equal(found.items, expected.items)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    np.testing.assert_allclose(scores, expected_scores, atol=1e-4)

    fixed.is_closed = True
    with pytest.raises(P5Error, match="has 300 tokens"):
        fixed.score({"inputs": Ragged.repeat([5] * 300, 1)}, trie, candidates[:1])
    with pytest.raises(P5Error, match="k can be at most 100"):
        fixed.search(prompts, trie, 101, [records.history])
