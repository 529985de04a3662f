"""Grades `together` and `similar` on held-out visits, beside a count of pairs and text similarity."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from p5_jax import keyed_random
from p5_jax.answers.answerer import Answerer
from p5_jax.answers.metrics import CUTOFFS, Outcomes, ranks
from p5_jax.answers.related import best_related, related
from p5_jax.counts.item_text import text_rows
from p5_jax.counts.pairs import by_visit, ordered_and_seen, visits
from p5_jax.data.dataset import SPLITS, TRAIN, Dataset
from p5_jax.data.item_columns import item_column
from p5_jax.decoding.predictor import Ranking
from p5_jax.evaluation.tables import Json
from p5_jax.ragged import Ragged

Scorer = Callable[[Ragged], np.ndarray]  # from each record's given items to [records, items]
_MOST_VISITS, _MOST_SCORES = 5000, 1 << 28  # the second shrinks the sample in a large catalogue
_BASKET = 5  # items


def related_tables(answerer: Answerer, split: str) -> list[Json]:
    """In the form of metrics.json's other tables. One that the data has no visits for is left out."""
    data = answerer.builder.data
    ordered, seen = ordered_and_seen(data)
    tables = []
    for name, title, is_counted, most_given in (
        ("together", "the rest of an order, from one item", ordered, 1),
        ("together", f"the rest of an order, from up to {_BASKET} items", ordered, _BASKET),
        ("similar", "passed over in the same visit", seen, 1),
    ):
        rows, others, population = _held_out(data, is_counted, split)
        if len(rows):
            given, graded = others.head(most_given), {}
            for system, scorer in {
                name: related(answerer, name).scores,
                **baselines(data, is_counted),
            }.items():
                ranking = best_related(scorer, given, CUTOFFS[-1] + 1, data.num_items)
                columns = {"rank": ranks(ranking, data.item[rows])}
                if name == "similar" and "categories" in data.items.column_names:
                    columns["same category"] = _same_category(data, given.flat(), ranking)
                graded[system] = Outcomes(data.user[rows], columns).figures()
            tables.append(_table(f"{name}: {title}", graded, len(rows), population))
    return tables


def baselines(data: Dataset, is_counted: np.ndarray) -> dict[str, Scorer]:
    """Popularity breaks their ties. Pairs are counted in the visits of these training rows."""
    groups, words = by_visit(data, is_counted & (data.split == TRAIN)), text_rows(data)
    ties = np.argsort(np.argsort(data.popularity, kind="stable")) / data.num_items

    def product(features: sp.csr_array, weight: float) -> Scorer:
        back = features.T.tocsr()
        return lambda given: (given.marks(data.num_items) @ features @ back).toarray() + weight * ties

    by_text = {"text similarity": product(words, 1e-5)} if words.nnz else {}
    return by_text | {"pair counts": product(groups.T.tocsr(), 1)}


def _held_out(data: Dataset, is_counted: np.ndarray, split: str) -> tuple[np.ndarray, Ragged, int]:
    """One row from each of a sample of visits; its visit's other items, shuffled; and how many there were."""
    level, visit = SPLITS.index(split), visits(data)
    groups = by_visit(data, is_counted & (data.split <= level))
    rows = np.flatnonzero(is_counted & (data.split == level) & (np.diff(groups.indptr)[visit] > 1))
    rows = rows[np.argsort(keyed_random.fold(0, "related", rows))]
    rows = rows[np.unique(visit[rows], return_index=True)[1]]
    most = min(_MOST_VISITS, _MOST_SCORES // data.num_items)
    sample = rows[np.argsort(keyed_random.fold(0, "visits", visit[rows]))[:most]]
    others = Ragged.from_sparse(groups[visit[sample]])
    others = others.where(others.flat() != others.spread(data.item[sample]))
    return sample, others.sorted_by(keyed_random.fold(others.spread(sample), others.flat())), len(rows)


def _same_category(data: Dataset, items: np.ndarray, ranking: Ranking) -> np.ndarray:
    """The share of each top 10 that has one of its item's category paths."""
    paths, top = item_column(data, "categories").groups, ranking.items[:, : CUTOFFS[-1]]
    shared = paths[items.repeat(top.shape[1])].multiply(paths[top.ravel()]).sum(1).reshape(top.shape)
    return ((shared > 0) & (top >= 0)).sum(1) / np.maximum((top >= 0).sum(1), 1)


def _table(name: str, graded: dict[str, Json], records: int, population: int) -> Json:
    rows = [
        {"system": system, "kind": "baseline" if place else "served", "metrics": metrics}
        for place, (system, metrics) in enumerate(graded.items())
    ]
    sizes = {"records": records, "records_before_sampling": population, "candidates": None}
    return {"name": name, "main_metric": "NDCG@10", **sizes, "rows": rows}
