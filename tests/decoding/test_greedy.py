import jax
import numpy as np

from p5_jax.decoding.greedy import _argmax, greedy
from p5_jax.feeds.packing import take_rows
from p5_jax.model.kernels import top_k
from p5_jax.prompts import examples
from p5_jax.runs.loaded import LoadedRun


def test_a_batch_that_shrinks_as_rows_end_writes_what_small_batches_write(trained_run):
    trained = LoadedRun(trained_run)
    builder, predictor = trained.builder, trained.answerer().predictor
    records = builder.sampler.plain(builder.data.rows("test")[:24])
    prompts = examples.stack(
        [
            builder.inputs(builder.templates[p], records.take(slice(n)))[0]
            for p, n in (("2-14", 20), ("3-9", 12))
        ]
    )
    together = predictor.generate(prompts, 24)
    apart = [predictor.generate(examples.take(prompts, part), 24) for part in np.arange(32).reshape(2, -1)]
    assert together == apart[0] + apart[1] and len(set(map(len, together))) > 1


def test_a_growing_cache_and_an_encoder_in_parts_change_nothing(make_builder, make_model):
    builder = make_builder(item_ids="digits")
    model, records = make_model(builder), builder.sampler.plain(builder.data.rows("test")[:32])
    batch = {name: x.padded(64) for name, x in builder.inputs(builder.templates["2-3"], records)[0].items()}
    batch["inputs_segments"] = np.sign(batch["inputs"])
    together = greedy(model, None, batch, length=32, parts=4)
    assert (together[:, -1] > 0).any()
    np.testing.assert_array_equal(
        together[-8:], greedy(model, None, take_rows(batch, slice(24, 32)), length=32)
    )


def test_the_argmax_by_blocks_is_numpys_even_with_ties():
    for size in (7, 1009, 32100):
        logits = np.random.default_rng(size).integers(0, 500, (9, size)).astype(np.float32)
        np.testing.assert_array_equal(jax.jit(_argmax)(logits), logits.argmax(1))


def test_the_top_k_by_blocks_is_a_stable_sorts_even_with_ties():
    for size, width in ((7, 1), (1009, 10), (4000, 20)):
        scores = np.random.default_rng(size).integers(0, 200, (9, size)).astype(np.float32)
        expected = np.argsort(-scores, kind="stable")[:, :11]
        np.testing.assert_array_equal(jax.jit(top_k, static_argnums=(1, 2))(scores, 11, width)[1], expected)
