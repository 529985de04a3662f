"""What a new run starts from: its vocabulary, the model's sizes and any weights that are not random."""

import numpy as np

from p5_jax.counts.ratings import LEVELS
from p5_jax.data.dataset import Dataset
from p5_jax.model.config import ModelSpec
from p5_jax.model.heads.tables import Arrays, new_head
from p5_jax.model.pretrained import Pretrained
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.tokenizer import Tokenizer
from p5_jax.runs.config import Recipe

_BIAS_STEP = 0.06  # of the line from "terrible" to "great", between levels. Usual biases only tint a token.


def new_builder(data: Dataset, recipe: Recipe) -> ExampleBuilder:
    source = recipe.training.pretrained
    return ExampleBuilder.build(data, recipe.prompts, Pretrained(source).tokenizer() if source else None)


def starting_model(recipe: Recipe, builder: ExampleBuilder) -> tuple[ModelSpec, Arrays]:
    training, vocabulary = recipe.training, builder.vocabulary
    pretrained = Pretrained(training.pretrained) if training.pretrained else None
    sized = pretrained.spec(recipe.model) if pretrained else recipe.model
    spec = ModelSpec.of(sized, vocab_size=vocabulary.tokenizer.size)
    spec = ModelSpec.of(spec, has_events=vocabulary.context_names is not None, has_times=vocabulary.has_times)
    if vocabulary.shares_prefixes:
        spec = ModelSpec.of(spec, causal_history=True)
    weights: Arrays = {}
    if pretrained and training.pretrained_weights:
        weights = pretrained.weights(spec)
        if spec.rating_prior:
            line = _rating_bias_embedding(weights["t5.embedding"], vocabulary.tokenizer)
            weights["feature_embeddings.leaning"] = line / spec.embedding_rms
    else:
        # T5's usual weights suit Adafactor, whose steps follow a weight's size. Under Adam its token rows
        # would barely move and its attention would saturate, so both are stored at the other weights' size.
        gains = {"embedding_gain": spec.width**0.5, "query_gain": spec.head_size**-0.5}
        spec = ModelSpec.of(spec, **gains, embedding_rms=1.0)
        if spec.causal_history:
            spec = ModelSpec.of(spec, bias_gain=4.0, item_query_gain=1.0)
    if not vocabulary.item_ids.is_token:
        return spec, weights
    if spec.item_scale is None:
        # A sharper softmax fits more detail, which only more data can bear: 5 for 8,000 rows, 12 for 125,000.
        scale = np.clip(0.23 * builder.data.manifest.counts["train"] ** (1 / 3), 3, 16)
        spec = ModelSpec.of(spec, item_scale=round(float(scale), 1))
    spec = ModelSpec.of(spec, item_repeats=spec.item_repeats and builder.has_repeats)
    spec, tables = new_head(spec, builder.data, vocabulary.item_ids)
    return spec, weights | tables


def _rating_bias_embedding(embedding: np.ndarray, tokenizer: Tokenizer) -> np.ndarray:
    """In terms that pretraining knows: a line from "terrible" to "great"."""
    bad, good = (embedding[row].mean(0) for row in tokenizer.encode(["terrible", "great"]).tolist())
    steps = np.concatenate([[0, 0], np.arange(LEVELS) - (LEVELS - 1) / 2])  # after padding and "none"
    return (_BIAS_STEP * np.outer(steps, good - bad)).astype(np.float32)
