"""Packed batches from the feed, beside SeqIO's usual pipeline, which is handed its strings ready-made."""

import collections
import itertools
from collections.abc import Iterator

import p5_jax
from benchmarks.speed.bench import Bench, seconds
from p5_jax.data.dataset import Dataset
from p5_jax.feeds.feed import Feed
from p5_jax.training import setup

_ROWS = 64


def compare(bench: Bench, data: str, model: str) -> None:
    import seqio
    import tensorflow as tf

    from p5_jax.tasks.vocabulary import SeqioVocabulary

    for name in ("paper", "small"):
        builder = setup.new_builder(Dataset(data), p5_jax.recipe(name, pretrained=model))
        feed, vocabulary = Feed(builder, 0), builder.vocabulary
        sample = feed.examples(0, 20_000)
        # An item's token has no spelling, so a one-token word stands in for it.
        size, word = vocabulary.tokenizer.size, vocabulary.tokenizer.encode(["item"]).values[0]
        texts = {
            side: [
                vocabulary.decode([token if token < size else int(word) for token in row])
                for row in sample[side].tolist()
            ]
            for side in ("inputs", "targets")
        }
        features = dict.fromkeys(texts, seqio.Feature(SeqioVocabulary(vocabulary)))
        usual = seqio.preprocessors.tokenize(
            tf.data.Dataset.from_tensor_slices(texts).repeat(),
            features,
            copy_pretokenized=False,
            with_eos=True,
        )
        usual = seqio.EncDecFeatureConverter(pack=True, apply_length_check=False)(
            usual, builder.config.lengths
        )
        batches = usual.batch(_ROWS).prefetch(tf.data.AUTOTUNE).as_numpy_iterator()
        peer = {"SeqIO's usual pipeline": _rate(batches, "decoder_segment_ids", bench.count(24))}
        tokens = f"the {name} recipe, {sample['inputs'].lengths.mean():.0f} input tokens an example"
        bench.show(
            f"The feed, {tokens}", _rate(feed.batches(_ROWS), "targets_segments", bench.count(512)), peer
        )


def _rate(batches: Iterator[dict], segments: str, count: int) -> float:
    collections.deque(itertools.islice(batches, count // 4), 0)
    examples: list[int] = []
    taken = seconds(
        lambda: examples.extend(batch[segments].max(1).sum() for batch in itertools.islice(batches, count))
    )
    return sum(examples) / taken
