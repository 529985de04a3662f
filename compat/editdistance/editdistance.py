"""Stands in for the editdistance package, which has no wheel for Python 3.14 and needs a C++ compiler.

SeqIO imports it, and calls it only to suggest names for a task that is not registered.
"""

from collections.abc import Sequence


def eval(first: Sequence[object], second: Sequence[object]) -> int:
    """The Levenshtein distance."""
    row = list(range(len(second) + 1))
    for length, one in enumerate(first, 1):
        above, row = row, [length]
        for place, other in enumerate(second):
            row.append(min(above[place] + (one != other), above[place + 1] + 1, row[place] + 1))
    return row[-1]
