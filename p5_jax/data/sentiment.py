"""Whether an English sentence praises or complains, by its opinion words."""

from collections.abc import Sequence

from p5_jax.data.explanations import OPINIONS, WORD_LISTS, judges_subject

NEGATIVE, NEUTRAL, POSITIVE = -1, 0, 1
_SENTIMENTS = {
    **dict.fromkeys(WORD_LISTS["good"] | WORD_LISTS["other_good"], POSITIVE),
    **dict.fromkeys(WORD_LISTS["bad"] | WORD_LISTS["other_bad"], NEGATIVE),
}
_NEGATION_REACH = 4  # words


def sentiment_of(words: Sequence[str]) -> int:
    """NEUTRAL if the words say neither, or both. "Not very good" and "too bright" complain."""
    sentiments = set()
    for at, word in enumerate(words):
        before = words[max(at - _NEGATION_REACH, 0) : at]
        if (word == "like" and "i" not in before) or (word == "well" and "as" in before):  # "sounds like"
            continue
        if before and before[-1] == "too" and word in WORD_LISTS["either"]:
            sentiment = NEGATIVE
        elif word in _SENTIMENTS:
            sentiment = _SENTIMENTS[word]
        else:
            continue
        negated = any(x in WORD_LISTS["negations"] or x.endswith("n't") for x in before)
        sentiments.add(-sentiment if negated else sentiment)
    return sentiments.pop() if len(sentiments) == 1 else NEUTRAL


def sentiment_in_review(words: list[str], feature: str, rated: int) -> int:
    """Of a sentence about a feature, in a review whose rating has the sentiment `rated`."""
    worded = sentiment_of(words)
    if worded == NEUTRAL and OPINIONS.isdisjoint(words):  # as in another language
        return rated
    if worded != NEUTRAL and worded * rated >= 0:
        return worded
    # Against its rating, an opinion is often of something else: "better than my old, noisy one".
    # And words that can go either way, such as "stiff", complain in a bad review.
    return (worded or min(rated, NEUTRAL)) if judges_subject(words, feature) else NEUTRAL
