"""A vocabulary as the tokenizer.json that transformers reads.

transformers' own T5 tokenizer would take a learnt BPE vocabulary for a unigram one, and has no item tokens.
"""

import base64
from typing import Any

from sentencepiece import sentencepiece_model_pb2 as proto

from p5_jax.errors import P5Error
from p5_jax.prompts.tokenizer import EOS, PAD, SENTINELS, UNK
from p5_jax.prompts.vocabulary import Vocabulary

_SPACE = "▁"


def settings(vocabulary: Vocabulary) -> dict[str, Any]:
    """What tokenizer_config.json holds."""
    spellings = vocabulary.tokenizer.spellings
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
        **{f"{name}_token": spellings[token] for name, token in (("pad", PAD), ("eos", EOS), ("unk", UNK))},
    }


def description(vocabulary: Vocabulary) -> dict[str, Any]:
    """What tokenizer.json holds."""
    stored = proto.ModelProto.FromString(vocabulary.tokenizer.model)  # type: ignore[attr-defined]
    spellings, end = vocabulary.tokenizer.spellings, vocabulary.tokenizer.spellings[EOS]
    special = {token: spellings[token] for token in (PAD, EOS, UNK)}
    special |= {vocabulary.tokenizer.size - 1 - n: f"<extra_id_{n}>" for n in range(SENTINELS)}
    items = range(vocabulary.tokenizer.size, vocabulary.tokenizer.size + vocabulary.item_token_count)
    added = special | {token: vocabulary.decode([token]) for token in items}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    charsmap = base64.b64encode(stored.normalizer_spec.precompiled_charsmap).decode()

    def ended(*names: str) -> list[dict[str, Any]]:
        ending = {"SpecialToken": {"id": end, "type_id": 0}}
        parts = (({"Sequence": {"id": name, "type_id": 0}}, ending) for name in names)
        return [part for pair in parts for part in pair]

    return {
        "version": "1.0",
        "added_tokens": [
            {"id": token, "content": added[token], "special": token in special, **flags}
            for token in sorted(added)
        ],
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": charsmap} if charsmap else None,
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [
                {"type": "Split", "pattern": {"String": " "}, "behavior": "Removed", "invert": False},
                {"type": "Metaspace", "replacement": _SPACE, "prepend_scheme": "always", "split": True},
            ],
        },
        "model": _model(stored),
        "post_processor": {
            "type": "TemplateProcessing",
            "single": ended("A"),
            "pair": ended("A", "B"),
            "special_tokens": {end: {"id": end, "ids": [EOS], "tokens": [end]}},
        },
        "decoder": {
            "type": "Sequence",
            "decoders": [
                {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "},
                {"type": "ByteFallback"},
                {"type": "Fuse"},
                {"type": "Strip", "content": " ", "start": 1, "stop": 0},
            ],
        },
    }


def _model(stored: Any) -> dict[str, Any]:
    trainer, pieces = stored.trainer_spec, list(stored.pieces)
    shared = {"byte_fallback": trainer.byte_fallback}
    if trainer.model_type == trainer.UNIGRAM:
        return {"type": "Unigram", "unk_id": UNK, "vocab": [(p.piece, p.score) for p in pieces], **shared}
    if trainer.model_type != trainer.BPE:
        raise P5Error("Only a unigram or BPE vocabulary can be written for transformers.")
    # SentencePiece joins whichever two neighbours make the piece with the best score.
    scores = {p.piece: p.score for p in pieces if p.type == p.NORMAL}
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(scores, key=lambda piece: -scores[piece])
        for cut in range(1, len(piece))
        if piece[:cut] in scores and piece[cut:] in scores
    ]
    vocabulary = {p.piece: token for token, p in enumerate(pieces)}
    options = {"type": "BPE", "unk_token": pieces[UNK].piece, "fuse_unk": True, **shared}
    return options | {"vocab": vocabulary, "merges": merges}
