"""The shipped recipes, for callers without gin. A test holds each equal to its file in gin/runs."""

from p5_jax.training.config import Recipe


def paper() -> Recipe:
    return Recipe().changed(
        pretrained="google-t5/t5-small", feed="seqio", seed=2022, batch_size=32, word_embeddings="normal"
    )


def compact() -> Recipe:
    return _with_additions().changed(
        width=128,
        heads=2,
        mlp_size=256,
        encoder_layers=2,
        decoder_layers=1,
        tied_head=False,
        attention_dropout=False,
        lengths={"inputs": 128, "targets": 32},
        learning_rate=2e-3,
        epochs=4,
        min_steps=2000,
        weight_decay=0.1,
    )


def _with_additions() -> Recipe:
    return Recipe()
