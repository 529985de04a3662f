"""A predictor for a few prompts at a time, whose programs have a short, fixed list of shapes.

No filter, list length or number of candidates changes a shape, so all can be compiled before a request comes.
Axes: P prompts, B rows of a batch, C candidates, I items.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from p5_jax.decoding.batches import run_batches
from p5_jax.decoding.greedy import greedy
from p5_jax.decoding.predictor import BEAM_WIDTHS, Predictor, Ranking
from p5_jax.decoding.search import item_scores, search
from p5_jax.decoding.trie import Trie
from p5_jax.errors import P5Error
from p5_jax.feeds.packing import Batch
from p5_jax.model.config import ModelSpec
from p5_jax.model.p5 import P5
from p5_jax.prompts import examples
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.tokenizer import EOS
from p5_jax.ragged import Ragged

Shapes = dict[int, list[int]]  # for each length in rising order, its numbers of rows in rising order
_BULK = 128  # prompts, above which larger batches repay their compiling
_BATCH_TOKENS = 1024
_CLOSED, _CANDIDATES = 256, 64  # in one row of a search down a trie


class _Programs:
    """One architecture's compiled programs. They are freed with the last predictor that uses them."""

    def __init__(self, structure: Any) -> None:
        def compiled(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
            # Taking a model apart at every call would cost as much as running a small one.
            def call(weights: list[jax.Array], *placed: Any, **named: Any) -> Any:
                return function(jax.tree.unflatten(structure, weights), *placed, **named)

            return jax.jit(call, static_argnames=static)

        self.item_vectors, self.item_scores = compiled(P5.item_vectors), compiled(item_scores)
        self.search = compiled(search.__wrapped__, "width")  # type: ignore[attr-defined]
        self.greedy = compiled(greedy.__wrapped__, "length")  # type: ignore[attr-defined]


_programs: weakref.WeakValueDictionary[ModelSpec, _Programs] = weakref.WeakValueDictionary()


def shapes(usual: int, longest: int) -> tuple[Shapes, Shapes]:
    """For one softmax over all items; and fewer for tries and text, which are slower to compile."""
    usual, longest = (-(-length // 8) * 8 for length in (usual, longest))
    lengths = sorted({32, usual, *(x for x in (64, 128) if 1.2 * x < usual), max(256, usual), longest})
    for_items = {x: [1, *(rows for rows in (4, 16) if rows * x <= _BATCH_TOKENS)] for x in lengths}
    return for_items, {64: [1, 8], 256: [1], max(longest, 264): [1]}


class OnlinePredictor(Predictor):
    """`usual` is the length of a prompt with a full history, and `longest` that of any prompt."""

    def __init__(self, model: P5, usual: int, longest: int) -> None:
        super().__init__(model)
        self._weights, structure = jax.tree.flatten(self.model)
        self.programs = _programs[model.spec] = _programs.get(model.spec) or _Programs(structure)
        self._for_items, self._for_others = shapes(usual, longest)
        self.is_closed = False  # once it is, a call that would need another shape is split up or refused

    def _composed_items(self) -> Any:
        return self.programs.item_vectors(self._weights)

    def compile_searches(self, prompt: Examples, trie: Trie, for_lists: bool) -> None:
        """Every program that an answer in this trie can need. Any one prompt will do."""
        if trie.is_flat:
            return self._try(prompt, self._for_items, lambda x: self.search(x, trie, 1, []))
        self._try(prompt, self._for_others, lambda x: self.score(x, trie, _zeros(x, 1)))
        for beams in BEAM_WIDTHS if for_lists else ():
            self._try(
                prompt,
                self._searching_shapes(beams),
                lambda x, n=beams: self.search(x, trie, n, [Ragged.from_matrix(_zeros(x, 0))]),  # type: ignore[misc]
            )

    def compile_writing(self, prompt: Examples, length: int) -> None:
        self._try(prompt, self._for_others, lambda x: self.generate(x, length))

    def search(
        self,
        prompts: Examples,
        trie: Trie,
        beams: int,
        exclusions: Sequence[Ragged],
        allowed: np.ndarray | None = None,
        candidates: np.ndarray | None = None,
    ) -> tuple[list[Ranking], np.ndarray]:
        if self._is_bulk(prompts):
            return super().search(prompts, trie, beams, exclusions, allowed, candidates)
        listed = _zeros(prompts, 0) if candidates is None else candidates
        if trie.is_flat:
            every = self._item_scores(prompts)[:, : len(trie.answer_of_leaf)]
            rankings = [Ranking.best(every, beams, hidden, allowed) for hidden in exclusions]
            scores = np.take_along_axis(every, listed, 1)
        else:
            rankings = [self._searched(prompts, trie, beams, hidden, allowed) for hidden in exclusions]
            scores = self._scored(prompts, trie, listed) if listed.size else listed
        return rankings, np.where(listed >= 0, scores, -np.inf)

    def generate(self, prompts: Examples, length: int) -> list[list[int]]:
        if self._is_bulk(prompts):
            return super().generate(prompts, length)

        def run(batch: Batch, _: np.ndarray) -> list[jax.Array]:
            return [self.programs.greedy(self._weights, self._items, batch, length=length)]

        (tokens,) = _run(run, prompts, self._for_others)
        return Ragged.from_matrix(tokens, tokens > EOS).tolist()

    def _is_bulk(self, prompts: Examples) -> bool:
        return len(prompts["inputs"]) > _BULK and not self.is_closed

    def _item_scores(self, prompts: Examples) -> Float[np.ndarray, "P I"]:
        program = functools.partial(self.programs.item_scores, self._weights, self._items)
        return _run(lambda batch, _: [program(batch)], prompts, self._for_items)[0]

    def _searched(
        self, prompts: Examples, trie: Trie, beams: int, hidden: Ragged, allowed: np.ndarray | None
    ) -> Ranking:
        if beams > BEAM_WIDTHS[-1] and self.is_closed:
            raise P5Error(f"This run finds items by beam search, so k can be at most {BEAM_WIDTHS[-1]} here.")
        if hidden.lengths.max() > _CLOSED:
            alone = (examples.take(prompts, slice(at, at + 1)) for at in range(len(hidden)))
            pairs = zip(alone, hidden.tolist(), strict=True)
            return Ranking.stack(
                [self._searched(x, trie, beams, *_narrowed(trie, own, allowed)) for x, own in pairs]
            )
        sizes = trie.sizes(np.ones(len(trie.answer_of_leaf), bool) if allowed is None else allowed)
        is_open = [size > 0 for size in sizes]

        def run(batch: Batch, index: np.ndarray) -> Any:
            closed = [trie.closed(hidden.take(index), _CLOSED, sizes)]
            given = self._weights, self._items, batch, trie.levels, closed, is_open, None
            return self.programs.search(*given, width=beams)[0][0]

        return Ranking.of_leaves(trie, *_run(run, prompts, self._searching_shapes(beams)))

    def _scored(self, prompts: Examples, trie: Trie, listed: Int[np.ndarray, "P C"]) -> np.ndarray:
        """A long list takes several rows."""
        width = min(_CANDIDATES, len(trie.levels[-1].token))
        rows = np.pad(listed, ((0, 0), (0, -listed.shape[1] % width))).reshape(-1, width)

        def run(batch: Batch, index: np.ndarray) -> list[jax.Array]:
            given = self._weights, self._items, batch, trie.levels, (), None, trie.paths(rows[index])
            return [self.programs.search(*given, width=0)[1]]

        owners = np.arange(len(listed)).repeat(len(rows) // len(listed))
        (scores,) = _run(run, examples.take(prompts, owners), self._for_others)
        return scores.reshape(len(listed), -1)[:, : listed.shape[1]]

    def _searching_shapes(self, beams: int) -> Shapes:
        """A wide search gains little from a batch."""
        return self._for_others if beams <= BEAM_WIDTHS[0] else {length: [1] for length in self._for_others}

    def _try(self, prompt: Examples, shapes: Shapes, call: Callable[[Examples], object]) -> None:
        for length, counts in shapes.items():
            for rows in counts:
                first = {name: np.full((rows, length), x.row(0)[0]) for name, x in prompt.items()}
                call({name: Ragged.from_matrix(x) for name, x in first.items()})


def _narrowed(trie: Trie, hidden: list[int], allowed: np.ndarray | None) -> tuple[Ragged, np.ndarray]:
    """For one prompt: as many hidden items as a row holds, and the allowed items without the rest."""
    allowed = np.ones(len(trie.answer_of_leaf), bool) if allowed is None else allowed.copy()
    allowed[hidden[_CLOSED:]] = False
    return Ragged.from_lists([hidden[:_CLOSED]]), allowed


def _zeros(prompts: Examples, columns: int) -> np.ndarray:
    return np.zeros((len(prompts["inputs"]), columns), int)


def _run(
    function: Callable[[Batch, np.ndarray], Sequence[jax.Array]], prompts: Examples, shapes: Shapes
) -> list[np.ndarray]:
    """From the longest prompt down, in the largest batches that prompts of one length mostly fill."""
    lengths, sizes = prompts["inputs"].lengths, list(shapes)
    if lengths.max() > sizes[-1]:
        raise P5Error(f"The prompt has {lengths.max():,} tokens; the most is {sizes[-1]:,}.")
    order = np.argsort(-lengths, kind="stable")
    buckets, planned, start = np.searchsorted(sizes, lengths[order]), [], 0
    while start < len(order):
        length, alike = sizes[buckets[start]], (buckets[start:] == buckets[start]).sum()
        rows = max(count for count in shapes[length] if count <= 1.5 * alike)
        planned.append((order.take(np.arange(start, start + rows), mode="clip"), length))
        start += rows
    return run_batches(function, prompts, planned, order)
