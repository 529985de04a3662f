"""The model's settings, and the sizes that follow from them and the data."""

import dataclasses
from typing import Annotated, Any, Literal

from annotated_types import Ge

from p5_jax.checks import Count, PartialShare, Positive

# What pretrained weights settle.
ARCHITECTURE = (
    *("width", "heads", "head_size", "mlp_size", "encoder_layers", "decoder_layers"),
    *("gated", "tied_head", "position_buckets", "max_distance"),
)
_SAMPLES = 2048


@dataclasses.dataclass(frozen=True)
class T5Config:
    """What a user may choose of the model. The sizes' defaults are t5-small's."""

    width: Count = 512
    heads: Count = 8
    head_size: Count = 64
    mlp_size: Count = 2048
    encoder_layers: Annotated[int, Ge(0)] = 6
    decoder_layers: Annotated[int, Ge(0)] = 6
    gated: bool = False  # T5 1.1 and Flan: a gated GELU in place of ReLU
    tied_head: bool = True
    position_buckets: Annotated[int, Ge(4)] = 32
    max_distance: Count = 128

    dropout_rate: PartialShare = 0.1
    attention_dropout: bool = True
    fused_attention: bool = False  # cuDNN's kernel on a GPU, which has no dropout
    # Of activations; stored weights are float32. "auto" is bfloat16 on accelerators and float32 on a CPU.
    # "mixed" is the same, but a CPU that has instructions for it rounds the factors of products to bfloat16.
    dtype: Literal["auto", "mixed", "float32", "bfloat16"] = "auto"

    # How the whole-word embedding starts; "normal" is the paper's N(0, 1).
    word_embeddings: Literal["zeros", "normal", "off"] = "zeros"
    recency: bool = False  # tell the T5 each history item's age
    rating_prior: bool = False  # embed the user's and the item's rating bias, where a rating is asked
    item_text: bool = False  # add the embeddings of an item's words to its ID embedding
    item_shortcuts: bool = False  # let the item head read the item tokens of the prompt directly
    shortcut_dropout_rate: PartialShare = 0.3
    item_leads: bool = False  # give those shortcuts a successor embedding for each item
    item_repeats: bool = False  # let them count how often a history has an item, where users repeat
    item_width: Count | None = None  # of an item's embedding, at least the T5's; None follows the data
    item_scale: Positive | None = None  # a logit is a bias plus this times a cosine; None follows the data
    # For a sampled softmax in training. None takes all items, and "auto" does up to 4,096 of them.
    item_samples: Annotated[int, Ge(2)] | Literal["auto"] | None = None


@dataclasses.dataclass(frozen=True)
class ModelSpec(T5Config):
    """All that a model is built from: the settings, and what the data and any pretrained weights add."""

    vocab_size: int = 32128
    num_items: int = 0  # item tokens, whose ids follow the text vocabulary's
    item_words: int = 0
    item_groups: int = 0  # of a tree head, as are the next two
    cluster_size: int = 0  # the largest
    item_rows: int = 0  # of the ID embedding
    embedding_gain: float = 1.0  # a token's vector is its stored row times this
    query_gain: float = 1.0  # likewise for attention's queries
    bias_gain: float = 1.0  # and its biases
    item_word_gain: float = 1.0  # and for items' words
    item_query_gain: float = 0.3  # and for the decoder's part of an item query
    item_bias_gain: float = 5.0  # and their biases
    embedding_rms: float = 1.0  # the size of token vectors, which added ones must match
    causal_history: bool = False  # whether histories are read as in history.py
    has_times: bool = False  # whether their items have times
    has_events: bool = False  # whether histories hold events besides targets
    any_script: bool = True  # False finds items' words only between spaces
    cold_by_text: bool = True  # whether an item with no training row is served as a new one
    end_is_word: bool = True  # False in P5's released models, which give the end mark word id 0

    @property
    def item_size(self) -> int:
        """The entries in an item's vector. The T5 reads the first `width` of them."""
        return self.item_width or self.width

    @property
    def sampled_items(self) -> int:
        """In a training step's softmax."""
        if self.item_samples == "auto":
            return self.num_items if self.num_items <= 2 * _SAMPLES else _SAMPLES
        return min(self.item_samples or self.num_items, self.num_items)

    @staticmethod
    def of(config: T5Config, **changes: Any) -> "ModelSpec":
        """A copy of a config, or of another spec, with these changes."""
        return ModelSpec(**vars(config) | changes)
