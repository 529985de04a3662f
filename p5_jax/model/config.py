"""The model's shape."""

import dataclasses

from p5_jax.errors import P5Error, unknown

WORD_EMBEDDINGS = ("zeros", "normal", "off")
DERIVED = (
    *("vocab_size", "num_items", "item_words", "item_groups", "cluster_size", "item_rows"),
    *("embedding_gain", "query_gain", "item_word_gain", "item_bias_gain", "embedding_rms"),
)
_LEAST = {"width": 1, "heads": 1, "head_size": 1, "mlp_size": 1, "position_buckets": 4, "max_distance": 1}


@dataclasses.dataclass(frozen=True)
class T5Config:
    """The defaults are t5-small's. Pretrained weights bring their own sizes."""

    width: int = 512
    heads: int = 8
    head_size: int = 64
    mlp_size: int = 2048
    encoder_layers: int = 6
    decoder_layers: int = 6
    gated: bool = False  # T5 1.1 and Flan: a gated GELU in place of ReLU
    tied_head: bool = True
    position_buckets: int = 32
    max_distance: int = 128

    dropout_rate: float = 0.1
    attention_dropout: bool = True
    fused_attention: bool = False  # cuDNN's kernel on a GPU, which has no dropout
    # Of activations; stored weights are float32. "auto" is bfloat16 on accelerators and float32 on a CPU.
    # "mixed" is the same, but a CPU that has instructions for it rounds the factors of products to bfloat16.
    dtype: str = "auto"

    word_embeddings: str = "zeros"  # how the whole-word table starts; "normal" is the paper's N(0, 1)
    recency: bool = False  # embed each history item's age
    rating_prior: bool = False  # embed how the user and the item have been rated, where a rating is asked
    item_text: bool = False  # compose item tokens' vectors from their text, as well as their own
    item_shortcuts: bool = False  # let the item head read the item tokens of the prompt directly
    shortcut_dropout_rate: float = 0.3
    item_leads: bool = False  # give those shortcuts a second vector for each item, for what it leads to
    item_scale: float | None = None  # a logit is a bias plus this times a cosine; None follows the data
    item_samples: int | None = None  # estimate the item softmax from this many in training; None takes all

    # These follow from the data and the pretrained weights, not from gin.
    vocab_size: int = 32128
    num_items: int = 0  # item tokens, whose ids follow the text vocabulary's
    item_words: int = 0
    item_groups: int = 0  # under `codes`, as are the next two
    cluster_size: int = 0  # the largest
    item_rows: int = 0  # of own vectors
    embedding_gain: float = 1.0  # a token's vector is its stored row times this
    query_gain: float = 1.0  # likewise for attention's queries
    item_word_gain: float = 1.0  # and for items' words
    item_bias_gain: float = 10.0  # and their biases
    embedding_rms: float = 1.0  # the size of token vectors, which added ones must match
    end_is_word: bool = True  # False in P5's released models, which give the end mark word id 0

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            if getattr(self, name) < least:
                raise P5Error(f"T5Config.{name} must be {least} or more.")
        if self.word_embeddings not in WORD_EMBEDDINGS:
            raise unknown("word_embeddings", self.word_embeddings, WORD_EMBEDDINGS)
        if self.dtype not in (dtypes := ("auto", "mixed", "float32", "bfloat16")):
            raise unknown("dtype", self.dtype, dtypes)
        if not (0 <= self.dropout_rate < 1 and 0 <= self.shortcut_dropout_rate < 1):
            raise P5Error("A dropout rate must be at least 0 and below 1.")
        if self.fused_attention and self.attention_dropout and self.dropout_rate:
            raise P5Error("T5Config.fused_attention needs T5Config.attention_dropout=False.")
        if self.item_samples is not None and self.item_samples < 2:
            raise P5Error("T5Config.item_samples must be 2 or more, or None.")
