"""English words that frame a question, and so name nothing in a catalogue."""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


FUNCTION_WORDS = _words("""
    a about after all also am among an and any anyone anything are as at be been before between but by can
    could d did do does don except for from get got had has have he her here him his how i if in into is it
    its just ll m may me might my no non not of on one ones or our s she should so some somebody someone
    something t than that the their them then there these they this those to us ve was we were what when
    where which who whom whose why will with without would you your
""")
# They say nothing about what is wanted.
FILLERS = _words("""
    already another couple customer earlier else few film films fine generate good great hello hey hi item
    items kindly lately later list make more movie movies new nice now other person please product products
    really recently several tell thanks thing things today tonight use user
""")
# A description of the wanted item follows one of these.
OPENERS = _words("a about an any by find need recommend show some something suggest want with")
NEGATIONS = _words("except no non not t without")
# A question that begins with one of these wants a yes or a no, unless "you" follows.
AUXILIARIES = _words("are can could did do does has is should was will would")
# An item's title may follow one of these.
BEFORE_TITLES = _words("""
    after among and between bought buy chose dislike disliked enjoy enjoyed from gave give gives like liked
    loved of or played rate rated read saw then to visited watch watched
""")
NUMBER_WORDS = {"zero": "0", "one": "1", "two": "2", "three": "3", "four": "4", "five": "5"}
# Words that the shipped prompts have in place of others.
_MEANINGS = {
    "recommend": "suggest suggestion suggestions recommendation recommendations idea ideas picks buy watch "
    "play see try",
    "want": "need mood feel search searching browse",
    "best": "top better",
    "next": "similar",
    "many": "much",
    "like": "enjoy love",
    "dislike": "hate hated",
    "explain": "why reason reasons explanation",
    "summary": "sum headline shorten title",
    "thinks": "opinions thought say",
    "stars": "star score",
    "rating": "rate rated rates",
    "history": "purchased ordered owns played saw watched bought liked",
}
SYNONYMS = {word: meaning for meaning, words in _MEANINGS.items() for word in words.split()}


def plain_words(text: str) -> list[str]:
    """Its runs of letters and digits, in lower case."""
    return re.findall(r"[^\W_]+", text.lower())
