"""Readies a run, so that no request waits for a program to compile or a table to be counted."""

from collections.abc import Iterator

import numpy as np

from p5_jax.answers.kinds import kind_of
from p5_jax.answers.ranking import ListKind, YesNoRanked
from p5_jax.answers.text import Text
from p5_jax.decoding.online import OnlinePredictor
from p5_jax.prompts import examples
from p5_jax.ragged import Ragged
from p5_jax.runs.live import LiveRun
from p5_jax.server.calls import CALLS, Body, Call, answer


def warm(loaded: LiveRun) -> None:
    predictor = loaded.answerer().predictor
    assert isinstance(predictor, OnlinePredictor)
    if predictor.is_closed:
        return
    if loaded.compiled_for != predictor.model.spec:
        _compile(loaded, predictor)
    loaded.compiled_for, predictor.is_closed = predictor.model.spec, True
    answer(loaded, list(_samples(loaded)))


def _compile(loaded: LiveRun, predictor: OnlinePredictor) -> None:
    """For every prompt of the families that the run learnt."""
    builder, answerer = loaded.builder, loaded.answerer()
    mixture = loaded.run.builder.mixture
    families = {template.family for template in mixture.trained.values()}
    templates = (
        t for t in builder.templates.values() if t.family in families and t.id not in mixture.unsupported
    )
    kinds = [kind_of(builder, template) for template in templates]
    prompt = examples.encoder_features(builder.vocabulary, Ragged.from_matrix(np.ones((1, 1), np.int32)))
    searched = {
        kind.field: isinstance(kind, ListKind) and not isinstance(kind, YesNoRanked)
        for kind in kinds
        if not isinstance(kind, Text)
    }
    for field, for_lists in searched.items():
        predictor.compile_searches(prompt, answerer.trie(field), for_lists)
    if any(isinstance(kind, Text) for kind in kinds):
        predictor.compile_writing(prompt, builder.config.lengths["targets"])


def _samples(loaded: LiveRun) -> Iterator[tuple[Call, Body]]:
    """A request of each kind. Those that this run cannot answer are refused, which does no harm."""
    data = loaded.builder.data
    user, item = data.users["user_id"][0].as_py(), data.items["item_id"][0].as_py()
    word = next((word for word in loaded.builder.sampler.keywords.words if len(word) > 3), "")
    bodies: dict[str, Body] = {
        "recommend": {"user_id": user, "events": [item], "because": True},
        "similar": {"item_id": item},
        "together": {"items": [item]},
        "rank": {"user_id": user, "candidates": [item]},
        "rate": {"user_id": user, "item_id": item},
        "explain": {"user_id": user, "item_id": item},
        "summarize": {"review": "It works."},
        "ask": {"question": f"I want a {word} for user_{user}"},
    }
    return ((CALLS[name], body) for name, body in bodies.items())
