"""What training reviews say of an item: the sentences that an explanation draws on, or quotes.

A sentence is a training record's explanation. It has that record's item, user and feature, and a sentiment.
No record is ever given a sentence by its own user, so none sees its own review or a copy of it.
"""

import dataclasses
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow.compute as pc
import scipy.sparse as sp

from p5_jax.counts.neighbours import heaviest, heaviest_product
from p5_jax.data.dataset import TRAIN, Dataset
from p5_jax.data.explanations import stands_alone, words_of
from p5_jax.data.sentiment import NEGATIVE, NEUTRAL, POSITIVE, sentiment_in_review
from p5_jax.prompts.scale import Scale
from p5_jax.ragged import Ragged

MOST_SENTENCES = 3  # in a prompt, and likewise of a user's interests
ANY_FEATURE, UNKNOWN_FEATURE = -1, -2
_SHORTLIST = 2 * MOST_SENTENCES  # leaves enough once the user's own are taken out
_PARAPHRASE = 0.5  # the least cosine between two sentences' words
_POSTINGS = 200  # sentences that a word leads to, or the search for paraphrases would be quadratic
_COMMONPLACE_WORDS = 6  # at most
_BLOCK = 1024


@dataclasses.dataclass(frozen=True)
class Evidence:
    """For each record, what its explanation is to say, and the sentences that say so."""

    feature: np.ndarray  # a place in `Sentences.features`, or below 0
    sentiment: np.ndarray
    sentences: Ragged  # best first; empty where no reviewer said such a thing


class Sentences:
    """The training explanations. Each array has an entry for each."""

    def __init__(self, data: Dataset, scale: Scale) -> None:
        self._data = data
        explanations = data.column("explanation")
        self.row = np.flatnonzero(pc.is_valid(explanations).to_numpy() & (data.split == TRAIN))
        self.texts: list[str] = explanations.take(self.row).to_pylist()
        self.item, self.user = data.item[self.row], data.user[self.row]
        named = [""] * len(self.row)
        if "feature" in data.columns:
            named = pc.utf8_lower(data.column("feature").take(self.row)).fill_null("").to_pylist()
        self.features = sorted(set(named)) or [""]
        self._numbers = {feature: number for number, feature in enumerate(self.features)}
        self.feature = self.feature_numbers(named)
        self._words = [words_of(text) for text in self.texts]

        rated = scale.sentiments(data.rating[self.row]).tolist()
        self.sentiment = np.array(list(map(sentiment_in_review, self._words, named, rated)), int)
        self._opinion = _opinions(self.feature, self.sentiment)
        # The best sentence is worded as most are, and makes sense away from its review.
        alone = np.array(list(map(stands_alone, self._words, named)))
        self._merit = 2 * self.centrality(self.sentiment + 1) + alone

    def feature_numbers(self, features: Sequence[str]) -> np.ndarray:
        return np.array([self._numbers.get(name.strip().lower(), UNKNOWN_FEATURE) for name in features], int)

    def retrieve(
        self, users: np.ndarray, items: np.ndarray, features: np.ndarray, sentiments: np.ndarray
    ) -> Evidence:
        """The item's own sentences with this feature and sentiment, or failing those, commonplaces.

        For ANY_FEATURE or a NEUTRAL sentiment, the item's reviews settle it.
        """
        blocks = (slice(start, start + _BLOCK) for start in range(0, max(len(users), 1), _BLOCK))
        parts = [self._retrieve(users[x], items[x], features[x], sentiments[x]) for x in blocks]
        return Evidence(
            np.concatenate([part.feature for part in parts]),
            np.concatenate([part.sentiment for part in parts]),
            Ragged.stack([part.sentences for part in parts]),
        )

    def paraphrases(self, rows: np.ndarray) -> Evidence:
        """For training rows: others' sentences that say nearly the same as their own, the nearest first.

        Trained on sentences that bore little on its target, a model would learn to ignore them.
        """
        own = np.searchsorted(self.row, rows)
        return Evidence(self.feature[own], self.sentiment[own], self._paraphrases.take(own))

    @cached_property
    def has_paraphrase(self) -> np.ndarray:
        """For each row of the data."""
        has = np.zeros(len(self._data.user), bool)
        has[self.row] = self._paraphrases.lengths > 0
        return has

    def interests(self, users: np.ndarray, rows: np.ndarray) -> Ragged:
        """The features that each user has written about most, leaving out the review in `rows`."""
        own = self._by_user.take(users)
        own = own.where(self.row[own.flat()] != own.spread(rows))
        keys = own.row_numbers() * len(self.features) + self.feature[own.flat()]
        pairs, counts = np.unique(keys, return_counts=True)
        record, feature = np.divmod(pairs, len(self.features))
        return Ragged.grouped(feature, record, len(users), -counts).head(MOST_SENTENCES)

    def judged(self, items: np.ndarray) -> list[set[str]]:
        """The features that each item's training reviews judge."""
        own = self._by_item.take(items).tolist()
        return [{self.features[x] for x in self.feature[sentences]} - {""} for sentences in own]

    def most_central(self, groups: np.ndarray, wanted: np.ndarray) -> list[str]:
        """Of the sentences in each wanted group, or of all where it has none, the one likest the rest."""
        count = max(groups.max(), wanted.max()) + 1
        best = Ragged.grouped(np.arange(len(groups)), groups, count, -self.centrality(groups))
        central = best.take(np.maximum(wanted, 0)).head(1).padded(1, fill=-1)[:, 0]
        usual = self.centrality(np.zeros_like(groups)).argmax()
        return [self.texts[at] for at in np.where((central >= 0) & (wanted >= 0), central, usual)]

    def centrality(self, groups: np.ndarray) -> np.ndarray:
        """Nearly each sentence's mean F1 with those of its group, by shared words, in linear time."""
        words, sizes = self._words_by(groups), np.bincount(groups)
        lengths = np.array([len(sentence) for sentence in self._words])
        shared = words @ words.sum(0) / sizes[groups]
        return 2 * shared / np.maximum(lengths + np.bincount(groups, lengths)[groups] / sizes[groups], 1)

    def _retrieve(
        self, users: np.ndarray, items: np.ndarray, features: np.ndarray, sentiments: np.ndarray
    ) -> Evidence:
        own = self._not_by(users, self._by_item.take(items))
        asked = own.spread(features)
        own = own.where((asked == ANY_FEATURE) | (asked == self.feature[own.flat()]))
        best = own.sorted_by(-self._suitability(own, users, sentiments)).head(1).padded(1, fill=-1)[:, 0]
        features, sentiments, is_judged = features.copy(), sentiments.copy(), best >= 0
        features[is_judged] = self.feature[best[is_judged]]
        undecided = is_judged & (sentiments == NEUTRAL)
        sentiments[undecided] = self.sentiment[best[undecided]]
        sentiments[~is_judged & (sentiments == NEUTRAL)] = POSITIVE
        for sentiment in (NEGATIVE, POSITIVE):
            features[(features == ANY_FEATURE) & (sentiments == sentiment)] = self._commonest[sentiment]

        opinions = np.where(features >= 0, _opinions(features, sentiments), -1)
        own = own.where(self._opinion[own.flat()] == own.spread(opinions))
        others = self._not_by(users, self._by_opinion.take(opinions))
        chosen = Ragged.join([own, others.only(own.lengths == 0)])
        return Evidence(features, sentiments, chosen.head(MOST_SENTENCES))

    def _suitability(self, own: Ragged, users: np.ndarray, sentiments: np.ndarray) -> np.ndarray:
        """Of each of an item's sentences, as the one that an explanation is built on."""
        at, wanted = own.flat(), own.spread(sentiments)
        agrees = np.where(wanted == NEUTRAL, self.sentiment[at] != NEUTRAL, self.sentiment[at] == wanted)
        said_elsewhere = self._by_opinion.lengths[_opinions(self.feature[at], wanted)] > 0
        interests = self.interests(users, np.full(len(users), -1)).padded(MOST_SENTENCES, fill=-1)
        interesting = (interests[own.row_numbers()] == self.feature[at, None]).any(1)
        support = np.log(self._reviewers_agreeing[at])
        return 100 * agrees + 10 * said_elsewhere + self._merit[at] + 0.3 * interesting + 0.2 * support

    def _not_by(self, users: np.ndarray, sentences: Ragged) -> Ragged:
        return sentences.where(self.user[sentences.flat()] != sentences.spread(users))

    @cached_property
    def _item_opinion(self) -> np.ndarray:
        """A number for each group of sentences that say the same of the same item."""
        keys = self.item.astype(np.int64) * 3 * len(self.features) + self._opinion
        return np.unique(keys, return_inverse=True)[1]

    @cached_property
    def _reviewers_agreeing(self) -> np.ndarray:
        return np.bincount(self._item_opinion)[self._item_opinion]

    @cached_property
    def _commonest(self) -> dict[int, int]:
        """For each sentiment, the feature that the most items are judged so by, which suits any item."""
        once = np.unique(self._item_opinion, return_index=True)[1]
        features, sentiments = self.feature[once], self.sentiment[once]
        return {x: int(np.bincount(features, sentiments == x, 1).argmax()) for x in (NEGATIVE, POSITIVE)}

    # In these three, the last row is empty, and is what a number of -1 takes.

    @cached_property
    def _by_item(self) -> Ragged:
        groups = self._item_opinion
        kept = self._best_first(np.arange(len(groups)), groups, len(groups)).head(_SHORTLIST).flat()
        return self._best_first(kept, self.item, self._data.num_items)

    @cached_property
    def _by_opinion(self) -> Ragged:
        """Commonplaces: what several reviewers wrote, and so is not particular to one item."""
        short = self._word_numbers.lengths <= _COMMONPLACE_WORDS
        common = np.flatnonzero((self._paraphrases.lengths > 0) & short)
        merit = self._merit + 2 * self.centrality(self._opinion)
        ordered = Ragged.grouped(common, self._opinion[common], 3 * len(self.features) + 1, -merit[common])
        return ordered.head(_SHORTLIST)

    @cached_property
    def _by_user(self) -> Ragged:
        return self._best_first(np.arange(len(self.row)), self.user, self._data.num_users)

    def _best_first(self, sentences: np.ndarray, groups: np.ndarray, count: int) -> Ragged:
        return Ragged.grouped(sentences, groups[sentences], count + 1, -self._merit[sentences])

    @cached_property
    def _paraphrases(self) -> Ragged:
        words = self._words_by(self._opinion)
        unit = sp.csr_array(words.multiply(np.maximum(words.sum(1), 1)[:, None] ** -0.5), dtype=np.float32)
        cosines = heaviest_product(unit, heaviest(unit.T.tocsr(), _POSTINGS), _SHORTLIST)
        near = Ragged.from_sparse(cosines)
        kept = cosines.data >= _PARAPHRASE
        return self._not_by(self.user, near.where(kept).sorted_by(-cosines.data[kept])).head(MOST_SENTENCES)

    @cached_property
    def _word_numbers(self) -> Ragged:
        numbers: dict[str, int] = {}
        rows = [[numbers.setdefault(word, len(numbers)) for word in words] for words in self._words]
        return Ragged.from_lists(rows)

    def _words_by(self, groups: np.ndarray) -> sp.csr_array:
        """[sentences, words], with a column for each word in each group, so that groups share none."""
        words = self._word_numbers
        keys = words.spread(groups).astype(np.int64) * (words.values.max(initial=0) + 1) + words.values
        distinct, columns = np.unique(keys, return_inverse=True)
        return Ragged.of(columns, words.lengths).marks(len(distinct))


def _opinions(features: np.ndarray, sentiments: np.ndarray) -> np.ndarray:
    """One number for each pair of a feature and a sentiment."""
    return 3 * features + sentiments + 1
