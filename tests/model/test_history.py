"""One pass of the encoder for all the prefixes of a history. The weights are random."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from p5_jax.data.dataset import Dataset
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.feeds import packing
from p5_jax.model.dropout import Dropout
from p5_jax.model.history import view_of
from p5_jax.prompts import windows

SHARED = {
    "share_prefixes": True,
    "times": True,
    "item_repeats": True,
    "encoder_layers": 2,
    "prompts": ["2-3"],
}


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    """Users who order a few lines at a time, come back to the same items, and view others between orders."""
    rng, folder, lines = np.random.default_rng(0), tmp_path_factory.mktemp("orders"), ["user,item,time,event"]
    for user in range(12):
        for day in np.sort(rng.choice(300, 4 + user, replace=False)):
            time = np.datetime64("2024-01-01T12:00") + np.timedelta64(day, "D")
            lines.append(f"u{user},i{rng.integers(15)},{time - np.timedelta64(9, 'h')},view")
            lines += [
                f"u{user},i{item},{time},purchase" for item in rng.choice(15, rng.integers(1, 4), False)
            ]
    (folder / "log.csv").write_text("\n".join(lines))
    return Dataset(prepare(folder / "log.csv", folder / "data").path)


@jax.jit
def log_probabilities(model, batch):
    """Of every item, for each prefix in the batch."""
    vectors, head = model.item_vectors(), model.item_head
    view = view_of(
        model.spec, batch, batch["prefixes_segments"], batch["prefixes_skip"] - 1, batch["prefixes_wait"]
    )
    query = head.ask(model.states(batch, vectors, Dropout())[1], vectors, batch, view, Dropout())
    return jax.nn.log_softmax(head.root_logits(query, vectors))


@pytest.fixture(scope="module")
def shared_pass(orders, make_builder, make_answerer):
    builder = make_builder(orders, **SHARED, max_history=80)
    block = builder.fill("sequential", np.arange(len(builder.mixture.records("sequential", "train"))), 0, 0)
    return (
        make_answerer(builder, **SHARED),
        block,
        packing.pack(block.examples, packing.RowShape(128, 8, 4, 64)),
    )


def test_each_prefix_gets_the_answer_that_it_would_get_alone(shared_pass):
    answerer, block, batch = shared_pass
    builder, data = answerer.builder, answerer.builder.data
    assert batch["inputs_segments"].max() > 1 and (batch["prefixes_wait"] > 1).any()
    together = np.asarray(log_probabilities(answerer.predictor.model, batch))
    compared = 0
    for example, window in enumerate(builder.mixture.windows("sequential", "train").tolist()):
        own = {name: feature.row(example) for name, feature in block.examples.items()}
        (place,) = [
            (row, batch["prefixes_segments"][row] == segment)
            for row, segment in np.ndindex(len(together), 5)
            if np.array_equal(batch["inputs"][row][batch["inputs_segments"][row] == segment], own["inputs"])
        ]
        records = builder.sampler.plain(np.array(window[:-1]))
        np.testing.assert_array_equal(own["prefixes"] - builder.vocabulary.tokenizer.size, records.item)
        records = dataclasses.replace(
            records,
            times=records.times.only((own["inputs_delay"] > 1).any()),
            asked_at=np.where(own["prefixes_wait"] > 1, data.time[records.row], np.nan),
        )
        prompts = builder.inputs(builder.template("2-3"), records)[0]
        alone = answerer.predictor.distribution(prompts, answerer.trie("item_number"))
        np.testing.assert_allclose(together[place], jax.nn.log_softmax(alone), atol=2e-3)
        compared += len(alone)
    assert compared > 100


def test_no_later_item_reaches_a_prefix(shared_pass):
    answerer, _, batch = shared_pass
    model, is_late = answerer.predictor.model, (batch["inputs_recency"] > 1) & (batch["inputs_recency"] <= 7)
    first = model.spec.vocab_size
    other = batch | {
        "inputs": np.where(is_late, first + (batch["inputs"] + 1) % model.spec.num_items, batch["inputs"]),
        "inputs_event": np.where(is_late, 2, batch["inputs_event"]),
        "inputs_delay": np.where(~is_late & (batch["inputs_delay"] > 1), 86_400, 0) + batch["inputs_delay"],
    }
    change = np.abs(log_probabilities(model, batch) - log_probabilities(model, other)).max(-1)
    skipped = batch["prefixes_skip"] - 1
    assert change[skipped >= 6].max() < 1e-4
    assert change[(skipped >= 0) & (skipped < 6)].min() > 1e-2


@given(st.integers(1, 40))
def test_windows_hold_every_target_once(orders, length):
    rows = orders.rows("train")
    rows = rows[orders.history_end[rows] > orders.offsets[orders.user[rows]]]
    found = windows.windows(orders, rows, length)
    np.testing.assert_array_equal(found.flat(), rows)
    for window in found.tolist():
        assert len(window) <= length and len(set(orders.user[window])) == 1
        assert np.ptp(orders.history_end[window]) < length


def test_history_length_follows_the_data(shop, orders):
    assert windows.history_length(shop) == windows.SHORT_HISTORY < windows.history_length(orders)
