"""What follows the kind and number of devices, on four CPU devices with an accelerator's sizes."""

import numpy as np

from p5_jax import device
from p5_jax.decoding.predictor import Predictor
from p5_jax.ragged import Ragged
from p5_jax.runs.config import Length, TrainConfig
from p5_jax.training.feeding import run_length


def as_accelerators(monkeypatch):
    monkeypatch.setattr(device, "_CPU", device.Tuning(dtype="float32"))


def test_a_large_logs_batch_and_rate_grow_with_the_devices(monkeypatch):
    config = TrainConfig(epochs=1)
    assert run_length(config, 1e7, 1) == Length(64, 156_250, 1)
    as_accelerators(monkeypatch)
    assert run_length(config, 1e7, 1) == Length(256, 39_063, 2)
    assert run_length(config, 1e7, 8) == Length(2048, 4_883, 3)
    assert run_length(config, 4e4, 8) == Length(16, 2_500, 1)
    assert run_length(TrainConfig(epochs=1, batch_size=512), 1e7, 8).rate_factor == 1


def test_a_hosts_devices_decode_together_as_one_does_alone(make_builder, make_answerer, monkeypatch):
    builder = make_builder(share_prefixes=True)
    answerer, records = make_answerer(builder), builder.sampler.plain(builder.data.rows("test")[:20])
    prompts, trie = builder.inputs(builder.template("2-3"), records)[0], answerer.trie("item_number")

    def answers(predictor):
        (top,), _ = predictor.search(prompts, trie, 5, [Ragged.repeat([0], 20)])
        return top, predictor.generate(prompts, 3)

    alone, texts = answers(answerer.predictor)
    as_accelerators(monkeypatch)
    predictor = Predictor(answerer.predictor.model)
    together, their_texts = answers(predictor)
    assert len(predictor.model.t5.embedding[...].devices()) == 4 and their_texts == texts
    np.testing.assert_array_equal(together.items, alone.items)
    np.testing.assert_allclose(together.scores, alone.scores, atol=1e-4)
