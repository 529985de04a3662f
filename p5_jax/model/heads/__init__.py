"""The heads that score item tokens: one softmax over all items, or three small ones down a tree."""

from p5_jax.model.config import ModelSpec
from p5_jax.model.heads.flat import FlatHead
from p5_jax.model.heads.head import ItemHead
from p5_jax.model.heads.tree import TreeHead


def head_class(spec: ModelSpec) -> type[ItemHead]:
    return TreeHead if spec.item_groups else FlatHead
