"""A run's lexicon as a SeqIO vocabulary."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import seqio

from p5_jax.prompts.lexicon import TOKENIZER_FILE, Lexicon
from p5_jax.prompts.tokenizer import SENTINELS


class Vocabulary(seqio.SentencePieceVocabulary):
    """SeqIO's SentencePiece vocabulary with T5's sentinels, followed by any item tokens."""

    def __init__(self, lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        self._folder = tempfile.TemporaryDirectory(prefix="p5-")  # SeqIO reads a model from a file only
        path = Path(self._folder.name) / TOKENIZER_FILE
        path.write_bytes(lexicon.tokenizer.model)
        super().__init__(str(path), extra_ids=SENTINELS)

    @property
    def vocab_size(self) -> int:
        return self.lexicon.tokenizer.size + self.lexicon.item_token_count

    @property
    def _base_vocab_size(self) -> int:
        return self.vocab_size

    def _decode(self, ids: Sequence[int]) -> str:
        return self.lexicon.decode([int(token) for token in ids])
