import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from p5_jax.errors import P5Error
from p5_jax.feeds.feed import Feed, HostShare
from p5_jax.feeds.packing import RowShape, fit_shape, pack, pack_exactly
from p5_jax.ragged import Ragged


def test_the_worked_example():
    batch = pack(
        {"inputs": Ragged.from_lists([[7, 8, 1], [9, 1]]), "targets": Ragged.from_lists([[1], [1]])},
        RowShape(6, 2, 2),
    )
    assert batch["inputs"].tolist() == [[7, 8, 1, 9, 1, 0]]
    assert batch["inputs_segments"].tolist() == [[1, 1, 1, 2, 2, 0]]


def test_an_example_longer_than_a_row_is_refused():
    with pytest.raises(P5Error, match="9 inputs tokens"):
        fit_shape({"inputs": Ragged.repeat([1] * 9, 2), "targets": Ragged.repeat([1], 2)}, 8, 4)


@given(st.lists(st.tuples(st.integers(1, 20), st.integers(1, 6)), min_size=1, max_size=80))
def test_every_example_and_feature_is_packed_once(sizes):
    rows = [([n] * size, [-n] * size, [n] * target) for n, (size, target) in enumerate(sizes, 1)]
    names = ("inputs", "inputs_anything", "targets")
    batch = pack(
        dict(zip(names, map(Ragged.from_lists, zip(*rows, strict=True)), strict=True)), RowShape(20, 6, 3)
    )
    found = [
        tuple(
            batch[name][row][batch[f"{name.split('_')[0]}_segments"][row] == segment].tolist()
            for name in names
        )
        for row, count in enumerate(batch["inputs_segments"].max(1))
        for segment in range(1, count + 1)
    ]
    assert sorted(found) == rows and batch["inputs_segments"].max() <= 3


def test_a_chunk_that_overflows_loses_long_and_short_examples_alike():
    rng = np.random.default_rng(0)
    lengths = rng.integers(4, 60, 4000)
    block = {"inputs": Ragged.of(np.ones(lengths.sum()), lengths), "targets": Ragged.repeat([1], 4000)}
    shape = RowShape(64, 8, 8)
    assert (pack(block, shape)["inputs"] > 0).mean() > 0.97
    kept = pack_exactly(block, shape, 1000, rng)["inputs_segments"]
    sizes = np.concatenate([np.bincount(row)[1:] for row in kept])
    assert len(sizes) < 2200 and np.allclose(
        *(np.quantile(x, [0.1, 0.5, 0.9]) for x in (sizes, lengths)), atol=2
    )


def test_a_batch_depends_on_seed_and_step_alone(make_builder):
    builder = make_builder()
    feed = Feed(builder, 3)
    in_order = [batch for batch, _ in zip(feed.batches(6), range(342), strict=False)]
    assert np.mean([batch["inputs"] > 0 for batch in in_order]) > 0.85
    jumped = next(Feed(builder, 3).batches(6, 341))  # across a chunk's end
    assert all((jumped[name] == in_order[341][name]).all() for name in jumped)
    assert (Feed(builder, 4).batch(6, 341)["inputs"] != jumped["inputs"]).any()
    for rows in ([0, 2, 3], [1, 4, 5]):
        assert (feed.batch(6, 341, HostShare(np.array(rows)))["inputs"] == jumped["inputs"][rows]).all()


def test_an_epoch_meets_every_record_once_at_the_set_rates(make_builder, monkeypatch):
    builder, calls = make_builder(rates={"rating": 2, "direct": 0}), {}
    fill = builder.fill
    monkeypatch.setattr(
        builder,
        "fill",
        lambda f, records, *rest: calls.setdefault(f, []).extend(records) or fill(f, records, *rest),
    )
    feed, epoch = Feed(builder, 0), round(sum(builder.mixture.rates.values()))
    calls.clear()
    feed.examples(0, 100)
    feed.examples(100, epoch)
    assert "direct" not in calls
    for family, passes in (("rating", 2), ("review", 1)):
        size = len(builder.mixture.records(family, "train"))
        assert len(calls[family]) - passes * size in (0, 1)
        assert np.bincount(calls[family][: passes * size]).tolist() == [passes] * size
