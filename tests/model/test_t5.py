import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

from p5_jax.counts.item_text import ItemWords
from p5_jax.feeds import packing
from p5_jax.feeds.feed import Feed
from p5_jax.feeds.packing import RowShape, pack
from p5_jax.model import cpu
from p5_jax.model.config import ModelSpec
from p5_jax.model.dropout import Dropout
from p5_jax.model.heads.vectors import WORDS_PER_ITEM, heaviest_words
from p5_jax.model.layers import Attention, PositionBias
from p5_jax.model.loss import summed_loss
from p5_jax.model.weights import AbstractModel
from p5_jax.prompts import examples

loss_and_gradients = jax.jit(jax.value_and_grad(summed_loss, allow_int=True), static_argnums=2)


def sample(builder):
    return examples.take(Feed(builder, 0).examples(0, 40), slice(30))


@pytest.mark.parametrize("scheme", ["tokens", "digits"])
def test_packed_equals_unpacked(make_builder, make_model, scheme):
    builder = make_builder(item_ids=scheme)
    model, block = make_model(builder), sample(builder)
    packed, apart = pack(block, RowShape(256, 48, 12)), pack(block, RowShape(128, 24, 1))
    assert len(packed["inputs"]) < 10 and len(apart["inputs"]) == 30
    results = (jax.tree.leaves(loss_and_gradients(model, *x)) for x in ((packed, 12), (apart, 1)))
    for ours, expected in zip(*results, strict=True):
        if ours.dtype == np.float32:
            np.testing.assert_allclose(ours, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("feature", ["inputs_word_ids", "inputs_recency"])
def test_word_ids_and_recency_reach_the_training_loss(make_builder, make_model, feature):
    builder = make_builder(item_ids="digits")
    batch = pack(sample(builder), RowShape(256, 48, 12))
    flat = batch | {feature: np.sign(batch[feature])}
    on, off = make_model(builder), make_model(builder, word_embeddings="off", recency=False)
    loss = jax.jit(summed_loss, static_argnums=2)
    assert abs(loss(on, batch, 0) - loss(on, flat, 0)) > 1e-2
    assert loss(off, batch, 0) == loss(off, flat, 0)


def test_bfloat16_activations_stay_near_float32_and_gradients_stay_float32(make_builder, make_model):
    builder = make_builder()
    batch = pack(sample(builder), RowShape(256, 48, 12))
    (full, full_gradients), (half, gradients) = (
        loss_and_gradients(make_model(builder, dtype=dtype), batch, 12) for dtype in ("float32", "bfloat16")
    )
    assert half != full and float(half) == pytest.approx(float(full), rel=0.01)
    ours, expected = gradients.t5.embedding[...], full_gradients.t5.embedding[...]
    assert ours.dtype == np.float32 and np.linalg.norm(ours - expected) < 0.15 * np.linalg.norm(expected)


def test_fused_attention_gives_the_plain_loss_and_position_gradients(make_builder, make_model):
    builder = make_builder()
    batch = pack(sample(builder), RowShape(256, 48, 12))
    (plain, expected), (fused, gradients) = (
        loss_and_gradients(make_model(builder, **changes), batch, 12)
        for changes in ({}, {"fused_attention": True, "attention_dropout": False})
    )
    assert float(fused) == pytest.approx(float(plain), rel=1e-4)
    np.testing.assert_allclose(
        gradients.t5.encoder_bias.table[...], expected.t5.encoder_bias.table[...], atol=1e-3
    )


def test_the_fast_forms_give_the_plain_loss_and_gradients_with_dropout_on(
    make_builder, make_model, monkeypatch
):
    builder = make_builder()
    model, batch = (
        make_model(builder),
        packing.take_rows(pack(sample(builder), RowShape(256, 24, 12)), slice(2)),
    )
    assert not isinstance(model.t5.memory(jnp.zeros((1, 256, 32)), 4)[0], tuple)

    def results():
        step = jax.jit(jax.value_and_grad(lambda m: summed_loss(m, batch, 12, jnp.uint32(5)), allow_int=True))
        return [x for x in jax.tree.leaves(step(model)) if x.dtype == np.float32]

    monkeypatch.setattr(Attention, "memory", lambda _, states, queries: states)
    fast = results()
    monkeypatch.setattr(Attention, "memory", lambda self, states, queries: self.keys_values(states))
    monkeypatch.setattr(cpu, "suits", lambda _: False)
    monkeypatch.setattr(PositionBias, "square", lambda self, n: self(jnp.arange(n), jnp.arange(n)))
    for ours, expected in zip(fast, results(), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-3, atol=1e-3)


def test_an_item_vector_is_its_own_plus_its_words(make_builder, make_model, shop):
    items = make_model(make_builder()).item_head
    total = items.id_embedding[...] + items.spec.item_word_gain * ItemWords(
        shop, min_items=2
    ).rows @ np.asarray(items.word_embedding[...])
    np.testing.assert_allclose(
        items.vectors(), total / np.linalg.norm(total, axis=1, keepdims=True), atol=1e-5
    )
    many = heaviest_words(sp.csr_array(np.arange(1.0, 31)[None]))
    assert many["word_numbers"][:, 0].tolist() == list(range(29, 29 - WORDS_PER_ITEM, -1))


def test_dropout_masks_are_fair_and_independent():
    ones, drop = jnp.ones((300, 300)), Dropout(jnp.uint32(7), 0.25)
    masks = np.array([drop(ones), drop(ones), Dropout(jnp.uint32(8), 0.25)(ones)])
    np.testing.assert_allclose(masks.mean((1, 2)), 1, atol=0.01)
    np.testing.assert_allclose((masks == 0).mean((1, 2)), 0.25, atol=0.01)
    shifted = [*masks, np.roll(masks[0], 1, 0), np.roll(masks[0], 1, 1)]
    np.testing.assert_allclose(np.corrcoef(np.reshape(shifted, (5, -1))), np.eye(5), atol=0.02)


def test_t5_base_has_its_published_size():
    config = ModelSpec(
        width=768, heads=12, mlp_size=3072, encoder_layers=12, decoder_layers=12, word_embeddings="off"
    )
    assert sum(shape.size for shape in AbstractModel(config).shapes.values()) == 222_903_552


def test_a_profile_can_tell_the_parts_apart(make_builder, make_model):
    builder = make_builder()
    batch = pack(sample(builder), RowShape(256, 48, 12))
    text = (
        jax.jit(summed_loss, static_argnums=2).lower(make_model(builder), batch, 12).as_text(debug_info=True)
    )
    assert all(f"/{scope}/" in text for scope in ("encoder", "decoder", "item_head", "loss"))
