import copy
import functools

import jax
import numpy as np
import pyarrow as pa
import pytest

from p5_jax.counts.clusters import BRANCHES, cluster_items, join_clusters
from p5_jax.data.dataset import Dataset
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.data.synthetic import write_shop
from p5_jax.feeds.packing import RowShape, pack, take_rows
from p5_jax.model.config import ModelSpec
from p5_jax.model.dropout import Dropout
from p5_jax.model.heads.head import ItemHead
from p5_jax.model.history import view_of
from p5_jax.model.kernels import matmul
from p5_jax.model.loss import summed_loss
from p5_jax.training.setup import starting_model


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """More items than one group holds."""
    folder = tmp_path_factory.mktemp("large")
    reviews, items = write_shop(folder, users=500, items=1500)
    return Dataset(prepare(reviews, folder / "data", items=items).path)


def examples_of(builder, count):
    template, records = builder.templates["2-14"], builder.sampler.plain(builder.data.rows("test")[:count])
    return {**builder.inputs(template, records)[0], "targets": builder.targets(template, records)[0]}, records


def test_clusters_are_full_and_hold_like_items(large):
    clusters = cluster_items(large)
    assert set(np.bincount(clusters)[:-1]) == {BRANCHES} and clusters.max() >= BRANCHES
    kinds = np.unique(large.items["categories"].to_pylist(), return_inverse=True)[1]
    assert sum(np.bincount(kinds[clusters == c]).max() for c in set(clusters)) > 0.8 * large.num_items


def test_a_new_item_joins_its_twins_cluster(large):
    clusters, newer = cluster_items(large), copy.copy(large)
    newer.items, newer.num_items = pa.concat_tables([large.items, large.items[7:8]]), large.num_items + 1
    vars(newer).pop("popularity")
    joined = join_clusters(newer, clusters, np.append(np.arange(large.num_items), -1))
    twins = np.array(large.items["title"].to_pylist()) == large.items["title"][7].as_py()
    assert joined[:-1].tolist() == clusters.tolist() and joined[-1] in clusters[twins]


def test_under_codes_search_and_training_share_one_distribution(large, make_builder, make_answerer):
    builder = make_builder(large, item_ids="codes", prompts=["2-14"])
    answerer, (block, records) = make_answerer(builder), examples_of(builder, 2)
    predictor, trie = answerer.predictor, answerer.trie("item_number")
    prompts = {name: x for name, x in block.items() if name != "targets"}
    (top,), _ = predictor.search(prompts, trie, large.num_items, [records.history.head(0)])
    assert (np.sort(top.items) == np.arange(large.num_items)).all()
    np.testing.assert_allclose(np.exp(top.scores).sum(1), 1, atol=1e-4)
    own = top.scores[top.items == records.item[:, None]]
    np.testing.assert_allclose(predictor.score(prompts, trie, records.item[:, None])[:, 0], own, atol=1e-4)
    loss, batch = jax.jit(summed_loss, static_argnums=2), pack(block, RowShape(32, 2, 1))
    # Each answer is two tokens, and with no item slots the loss leaves the item head out.
    head = loss(predictor.model, batch, 1) - loss(predictor.model, batch, 0)
    assert float(head) == pytest.approx(-own.sum() / 2, abs=1e-3)


def test_a_sampled_softmax_estimates_the_whole_from_few_vectors(large, make_builder, make_model, monkeypatch):
    builder = make_builder(large, prompts=["2-14"])
    model = make_model(builder, item_samples=500, dropout_rate=0.0, shortcut_dropout_rate=0.0, item_scale=2.0)
    model.item_head.bias[...] *= 0.1
    model.item_head.copying[...] *= 0.05
    batch = pack(examples_of(builder, 16)[0], RowShape(64, 16, 8))
    sampled = jax.jit(lambda seed: summed_loss(model, batch, 8, seed))
    estimates = [float(sampled(np.uint32(seed))) for seed in (0, 500, 1000)]
    assert len(set(estimates)) == 3
    assert np.mean(estimates) == pytest.approx(
        float(jax.jit(lambda: summed_loss(model, batch, 8))()), rel=0.01
    )
    monkeypatch.setattr(ItemHead, "vectors_for", lambda self, *_: self.vectors())
    assert float(jax.jit(lambda: summed_loss(model, batch, 8, np.uint32(0)))()) == pytest.approx(estimates[0])


def test_many_targets_take_several_samples_so_that_every_item_is_a_negative(large, make_builder, make_model):
    builder = make_builder(large, prompts=["2-14"], share_prefixes=True)
    settings = {"dropout_rate": 0.0, "shortcut_dropout_rate": 0.0, "item_scale": 2.0}
    settings |= {"encoder_layers": 0, "decoder_layers": 0}
    model = make_model(builder, item_samples=large.num_items // 4 + 1, **settings)
    model.item_head.bias[...] *= 0.1
    model.item_head.copying[...] *= 0.05
    block = builder.fill("sequential", np.arange(200), 0, 0).examples
    batch = take_rows(pack(block, RowShape(128, 16, 8, 100)), slice(8))
    loss = functools.partial(summed_loss, batch=batch, item_slots=8)
    sampled, gradients = jax.jit(jax.value_and_grad(loss, allow_int=True))(model, seed=np.uint32(7))
    assert float(sampled) == pytest.approx(float(jax.jit(loss)(model)), rel=0.01)
    assert (gradients.item_head.bias[...] != 0).all()


def test_the_item_head_follows_the_data(large, make_builder, make_recipe, tmp_path):
    def spec(data, **changes):
        changes |= {"item_repeats": True, "item_samples": "auto"}
        return starting_model(make_recipe(**changes), make_builder(data, **changes))[0]

    lines = [f"u{user},i{(user + place % 3) % 9}" for user in range(20) for place in range(8)]
    (tmp_path / "log.csv").write_text("\n".join(["user,item", *lines]))
    groceries = spec(Dataset(prepare(tmp_path / "log.csv", tmp_path / "data").path))
    assert (groceries.item_repeats, groceries.item_size) == (True, groceries.width)
    sparse = spec(large)
    assert (sparse.item_repeats, sparse.item_size) == (False, 2 * sparse.width)
    assert spec(large, item_width=40).item_size == 40
    assert spec(large, item_ids="codes").item_size == sparse.width
    assert [ModelSpec.of(sparse, num_items=n).sampled_items for n in (4096, 4097)] == [4096, 2048]


def test_a_long_list_moves_the_query_no_more_than_a_short_one(make_builder, make_model):
    model = make_model(make_builder())
    hidden, table = np.ones((1, 1, model.spec.width), np.float32), model.item_vectors()

    def query(count):
        ones = np.ones((1, count), np.int32)
        batch = {"inputs": ones * model.spec.vocab_size, "inputs_segments": ones, "inputs_recency": ones}
        return model.item_head.ask(
            hidden, table, batch, view_of(model.spec, batch, ones[:, :1]), Dropout()
        ).vector

    np.testing.assert_allclose(query(100), query(10), atol=1e-5)
    assert not np.allclose(query(3), query(10), atol=1e-3)


@pytest.mark.parametrize("shapes", [((2, 5, 3), (3, 4)), ((2, 2, 5, 4), (2, 2, 4, 3))])
def test_the_written_out_gradient_of_a_product_is_the_plain_one(shapes):
    x, weight = (np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in shapes)
    ours, plain = (
        jax.grad(lambda *a, f=f: (f(*a) ** 2).sum(), (0, 1))(x, weight) for f in (matmul, jax.numpy.matmul)
    )
    for one, other in zip(ours, plain, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-5)
