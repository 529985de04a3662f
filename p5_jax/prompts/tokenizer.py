"""A SentencePiece tokenizer, either T5's or one learnt from the data."""

import collections
import io
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sentencepiece as spm

from p5_jax.errors import P5Error
from p5_jax.ragged import Ragged

PAD, EOS, UNK = 0, 1, 2
SENTINELS = 100  # T5 keeps this many ids after its pieces
_BYTES, _LATIN = 256, 128  # pieces; and characters, which any vocabulary has room for
_BLOCK = 1 << 16
_TRAINING: dict[str, Any] = {
    "model_type": "bpe",
    "hard_vocab_limit": False,
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "split_by_unicode_script": False,
    "pad_id": PAD,
    "eos_id": EOS,
    "unk_id": UNK,
    "bos_id": -1,
    "num_threads": 1,
    "minloglevel": 2,
}


class Tokenizer:
    """Text is only ever text here: no string encodes to an end mark, a sentinel or an item's token."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = spm.SentencePieceProcessor(model_proto=model)
        self.pieces: int = self._processor.get_piece_size()
        self.size = self.pieces + SENTINELS

    @staticmethod
    def learn(sentences: Iterable[str], size: int) -> "Tokenizer":
        """Learns at most `size` pieces. Bytes spell whatever the pieces cannot, so no text is lost."""
        model, sentences = io.BytesIO(), list(sentences)
        # Each character that the trainer meets takes a piece, so a large alphabet's rare ones become bytes.
        counts = collections.Counter("".join(sentences))
        most = max((size - _BYTES) // 2, _LATIN)
        if rare := {ord(character): " " for character, _ in counts.most_common()[most:]}:
            sentences = [sentence.translate(rare) for sentence in sentences]
        try:
            spm.SentencePieceTrainer.train(
                sentence_iterator=iter(sentences), model_writer=model, vocab_size=size, **_TRAINING
            )
        except RuntimeError as error:
            if "smaller than required_chars" not in str(error):  # it has no error types
                raise
            raise P5Error(f"{size} pieces are too few. Raise PromptConfig.vocabulary_size.") from None
        return Tokenizer(model.getvalue())

    def encode(self, texts: Sequence[str]) -> Ragged:
        blocks = (list(texts[start : start + _BLOCK]) for start in range(0, max(len(texts), 1), _BLOCK))
        return Ragged.stack([Ragged.from_lists(self._processor.encode(block)) for block in blocks])

    def decode(self, tokens: Sequence[int]) -> str:
        return self._processor.decode([token for token in tokens if token < self.pieces])

    @cached_property
    def spellings(self) -> list[str]:
        return self._processor.id_to_piece(list(range(self.pieces)))

    @cached_property
    def starts_word(self) -> np.ndarray:
        """For each id, whether it begins a word. The end mark and the sentinels are words of their own."""
        starts = np.array([piece.startswith("▁") for piece in self.spellings] + [True] * SENTINELS)
        starts[EOS] = True
        return starts
