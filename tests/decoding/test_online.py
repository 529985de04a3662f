"""The predictor with fixed shapes, against the one that batch jobs use."""

import numpy as np
import pytest

from p5_jax.decoding import online
from p5_jax.decoding.online import OnlinePredictor
from p5_jax.errors import P5Error
from p5_jax.ragged import Ragged


@pytest.mark.parametrize("scheme", ["tokens", "codes", "digits"])
def test_both_predictors_give_the_same_answers(make_builder, make_answerer, shop, scheme, monkeypatch):
    builder = make_builder(item_ids=scheme)
    answerer, records = make_answerer(builder, item_ids=scheme), builder.sampler.futures(np.arange(7))
    prompts, trie = builder.inputs(builder.templates["2-14"], records)[0], answerer.trie("item_number")
    monkeypatch.setattr(online, "_CANDIDATES", 8)
    fixed = OnlinePredictor(answerer.predictor.model, 64, 128)
    allowed, candidates = np.arange(shop.num_items) % 3 > 0, np.tile(np.arange(-1, 19), (7, 1))
    asked = prompts, trie, 20, [records.history], allowed, candidates
    (expected,), expected_scores = answerer.predictor.search(*asked)
    for most_closed in (256, 0) if scheme == "codes" else (256,):  # with 0, each prompt goes alone
        monkeypatch.setattr(online, "_CLOSED", most_closed)
        (found,), scores = fixed.search(*asked)
        np.testing.assert_array_equal(found.items, expected.items)
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
        np.testing.assert_allclose(scores, expected_scores, atol=1e-4)

    fixed.is_closed = True
    with pytest.raises(P5Error, match="has 300 tokens"):
        fixed.score({"inputs": Ragged.repeat([5] * 300, 1)}, trie, candidates[:1])
    if scheme != "tokens":
        with pytest.raises(P5Error, match="k can be at most 100"):
            fixed.search(prompts, trie, 101, [records.history])
