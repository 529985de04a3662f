"""What an example holds of its history beside the tokens: ages, events, times, and its prefixes' targets."""

import numpy as np

from p5_jax.counts.events import TARGET
from p5_jax.data.dataset import Dataset
from p5_jax.prompts.examples import PREFIX_FEATURES, Examples, time_feature
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.timing import told_times
from p5_jax.prompts.vocabulary import Vocabulary
from p5_jax.ragged import Ragged


def of_tokens(
    vocabulary: Vocabulary, records: RecordBatch, owners: np.ndarray, ages: np.ndarray
) -> dict[str, np.ndarray]:
    """From each token's record and the age of its item, which is 0 outside a history."""
    is_item, own = ages > 0, {}
    places = owners[is_item], ages[is_item]
    own["recency"] = 1 + ages[is_item]
    if vocabulary.context_names is not None:
        own["event"] = records.events.from_end(*places, TARGET)
    if vocabulary.has_times:
        newest = records.times.last(np.nan)
        own["delay"] = time_feature(newest[places[0]] - records.times.from_end(*places, np.nan))
        own["wait"] = time_feature(records.asked_at - newest)[places[0]]
    features = {name: np.ones(len(ages), np.int32) for name in own}
    for name, values in own.items():
        features[name][is_item] = values
    return features


def of_prefixes(
    data: Dataset, vocabulary: Vocabulary, windows: Ragged, records: RecordBatch, inputs: Examples
) -> Examples:
    """Every target of each window but its last, which `records` and `inputs` are for."""
    earlier, recency = windows.head(windows.lengths - 1), inputs["inputs_recency"]
    rows, owners = earlier.flat(), earlier.row_numbers()
    skipped = data.history_end[records.row][owners] - data.history_end[rows]
    is_shown = skipped < recency.row_sums(recency.flat() > 1)[owners]
    rows, owners, skipped = rows[is_shown], owners[is_shown], skipped[is_shown]
    waits = told_times(data, rows, records.key[owners]) - records.times.from_end(owners, 1 + skipped, np.nan)
    columns = vocabulary.tokenizer.size + data.item[rows], 1 + skipped, time_feature(waits)
    lengths = earlier.row_sums(is_shown)
    return {
        name: Ragged.of(x.astype(np.int32), lengths) for name, x in zip(PREFIX_FEATURES, columns, strict=True)
    }
