"""A run's vocabulary as a SeqIO vocabulary."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import seqio

from p5_jax.prompts.tokenizer import SENTINELS
from p5_jax.prompts.vocabulary import TOKENIZER_FILE, Vocabulary


class SeqioVocabulary(seqio.SentencePieceVocabulary):
    """SeqIO's SentencePiece vocabulary with T5's sentinels, followed by any item tokens."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.ours = vocabulary
        self._folder = tempfile.TemporaryDirectory(prefix="p5-")  # SeqIO reads a model from a file only
        path = Path(self._folder.name) / TOKENIZER_FILE
        path.write_bytes(vocabulary.tokenizer.model)
        super().__init__(str(path), extra_ids=SENTINELS)

    @property
    def vocab_size(self) -> int:
        return self.ours.tokenizer.size + self.ours.item_token_count

    @property
    def _base_vocab_size(self) -> int:
        return self.vocab_size

    def _decode(self, ids: Sequence[int]) -> str:
        return self.ours.decode([int(token) for token in ids])
