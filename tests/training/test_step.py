import dataclasses

import jax
import numpy as np
import pytest

from p5_jax.errors import P5Error
from p5_jax.feeds import packing
from p5_jax.feeds.feed import Feed
from p5_jax.model import cpu
from p5_jax.model.config import ModelSpec
from p5_jax.model.heads import flat
from p5_jax.model.sharding import make_mesh
from p5_jax.model.weights import AbstractModel
from p5_jax.runs.config import TrainConfig
from p5_jax.training.optimizer import schedule, share_in_average
from p5_jax.training.setup import starting_model
from p5_jax.training.step import Trainer


@pytest.fixture(scope="module")
def update(make_builder, make_recipe):
    builder = make_builder()
    feed = Feed(builder, 0)

    def run(batch=None, **changes):
        # A large epsilon keeps Adam from blowing rounding up where a gradient is near zero.
        recipe = make_recipe(adam_epsilon=1e-2, learning_rate=0.1, **changes)
        config, given = starting_model(recipe, builder)
        trainer = Trainer(
            AbstractModel(config), recipe.training, make_mesh(recipe.training.mesh), 2, feed.shape.examples
        )
        state = trainer.initial_state(given)
        before = jax.tree.map(np.array, state["weights"])
        state, loss = trainer.step(state, batch or feed.batch(8, 0), 1)
        return state, {"loss": loss, **{name: state["weights"][name] - before[name] for name in before}}

    return run


@pytest.fixture(scope="module")
def usual(update):
    return update()[1]


def assert_same(update, expected):
    assert np.abs(expected["t5.embedding"]).max() > 1e-2
    for name, value in expected.items():
        np.testing.assert_allclose(update[name], value, atol=2e-5, err_msg=name)


@pytest.mark.parametrize(
    ("mesh", "shard"), [((-1, 1, 1), (32, 64)), ((1, 4, 1), (8, 64)), ((1, 2, 2), (16, 32))]
)
def test_four_devices_give_one_devices_update_with_dropout_on(update, usual, mesh, shard):
    state, sharded = update(mesh=mesh)
    assert_same(sharded, usual)
    for tree in (state["weights"], state["optimizer"][1][0].mu):
        shards = tree["t5.encoder_layers.0.mlp.up"].addressable_shards
        assert [piece.data.shape for piece in shards] == [shard] * 4


def test_groups_of_negatives_need_not_divide_among_the_devices(update, make_builder, monkeypatch, capfd):
    monkeypatch.setattr(flat, "_TARGETS_PER_NEGATIVE", 1)  # which makes two groups
    batch = Feed(make_builder(), 0).batch(4, 0)
    settings = {"item_samples": 39, "encoder_layers": 0, "decoder_layers": 0}
    assert_same(update(batch, mesh=(-1, 1, 1), **settings)[1], update(batch, **settings)[1])
    assert "rematerialization" not in capfd.readouterr().err


def test_muon_moves_only_the_layers_matrices_and_alike_on_a_mesh(update, usual):
    muon = update(muon=True)[1]
    assert_same(update(muon=True, mesh=(1, 2, 2))[1], muon)
    moved = {name for name in usual if not np.allclose(usual[name], muon[name], atol=2e-5)}
    assert moved and all("_layers." in name and usual[name].ndim == 2 for name in moved)
    # Its step is nearly orthogonal, but for the weight decay.
    assert (
        np.linalg.cond(muon["t5.encoder_layers.0.mlp.up"])
        < 5
        < np.linalg.cond(usual["t5.encoder_layers.0.mlp.up"])
    )


def test_averaging_serves_a_mean_of_the_weights_and_changes_no_step(make_builder, make_recipe):
    builder, name = make_builder(prompts=["2-14"]), "item_head.id_embedding"
    feed = Feed(builder, 0)

    def states(averaging):
        recipe = make_recipe(averaging=averaging, learning_rate=0.1, encoder_layers=0, decoder_layers=0)
        spec, given = starting_model(recipe, builder)
        trainer = Trainer(AbstractModel(spec), recipe.training, make_mesh((1, 1, 1)), 5, feed.shape.examples)
        state = trainer.initial_state(given)
        for step in range(1, 5):
            state, _ = trainer.step(state, feed.batch(4, step), step)
            yield jax.tree.map(np.array, state)

    plain, (*_, averaged) = [state["weights"][name] for state in states(0)], states(0.5)
    np.testing.assert_allclose(averaged["iterate"][name], plain[-1], atol=1e-5)
    # A mean age of half the run weighs every step alike.
    np.testing.assert_allclose(averaged["weights"][name], np.mean(plain, 0), atol=1e-5)
    assert np.abs(plain[-1] - np.mean(plain, 0)).max() > 0.01


def test_the_averages_mean_age_is_the_set_share_of_the_run():
    mean_step = 0
    for step in range(1, 2001):
        mean_step += share_in_average(TrainConfig(averaging=0.15), step) * (step - mean_step)
    assert 1 - mean_step / 2000 == pytest.approx(0.15, abs=0.001)


def test_accumulation_gives_the_whole_batchs_update_through_either_decoder(update, make_builder):
    block = Feed(make_builder(), 0).examples(0, 200)
    rows = packing.pack(block, packing.RowShape(128, 32, 4))
    order = np.argsort((rows["targets"] > 0).sum(1))
    batch = packing.take_rows(rows, order[[0, -1, 1, 2, -2, 3, -3, 4]])
    assert (batch["targets"][:, 12:] > 0).any(1).sum() == 3
    settings = {"dropout_rate": 0.0, "shortcut_dropout_rate": 0.0}
    assert_same(update(batch, microbatches=4, **settings)[1], update(batch, **settings)[1])


def test_only_the_item_tables_take_their_own_rate(update, usual):
    faster = update(item_learning_rate=0.3)[1]
    assert_same(faster, {name: x * (3 if name.startswith("item_head.") else 1) for name, x in usual.items()})


@pytest.mark.parametrize("pretrained", [None, "a name"])
def test_only_a_pretrained_vocabulary_is_frozen(make_recipe, pretrained):
    recipe = make_recipe(frozen_vocabulary=True, pretrained=pretrained, tied_head=False)
    trainer = Trainer(AbstractModel(ModelSpec.of(recipe.model)), recipe.training, make_mesh((1, 1, 1)), 2, 0)
    moments = trainer.abstract_state["optimizer"][1][0].mu
    assert "t5.encoder_layers.0.mlp.up" in moments
    assert ("t5.embedding" in moments) == ("t5.lm_head" in moments) == (pretrained is None)


@pytest.mark.parametrize("mesh", [(1, 1, 1), pytest.param((1, 2, 2), marks=pytest.mark.slow)])
def test_rounding_the_factors_barely_changes_the_update(update, monkeypatch, mesh):
    monkeypatch.setattr(cpu, "has_bfloat16", lambda: True)
    settings = {"tied_head": False, "microbatches": 2, "mesh": mesh}
    exact, mixed = update(**settings)[1], update(dtype="mixed", **settings)[1]
    for name in ("t5.lm_head", "t5.embedding", "t5.encoder_layers.0.mlp.up", "t5.decoder_layers.0.mlp.down"):
        assert 0 < np.linalg.norm(mixed[name] - exact[name]) < 0.05 * np.linalg.norm(exact[name]), name


def test_the_rate_rises_then_falls_and_is_never_zero():
    rate = schedule(dataclasses.replace(TrainConfig(), learning_rate=1.0, warmup=0.25), 8)
    assert [float(rate(step)) for step in range(8)] == pytest.approx(
        [1 / 2, 1, 6 / 7, 5 / 7, 4 / 7, 3 / 7, 2 / 7, 1 / 7]
    )


@pytest.mark.parametrize("sizes", [(8, 1, 1), (-1, -1, 1), (2, 2), (0, 1, 1), (-1, 8, 1)])
def test_an_impossible_mesh_is_refused(sizes):
    with pytest.raises(P5Error, match="MESH"):
        make_mesh(sizes)
