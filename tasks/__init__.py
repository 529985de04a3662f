"""P5's SeqIO tasks and mixture. Importing this loads TensorFlow.

It registers them for the run in P5_MODEL_DIR or the prepared data set in P5_DATA_DIR, if either is set.
"""

from p5_jax.offline import quiet_tensorflow

quiet_tensorflow()

from p5_jax.tasks.converter import P5FeatureConverter  # noqa: E402
from p5_jax.tasks.preprocessors import add_token_features  # noqa: E402
from p5_jax.tasks.registry import register, register_from_environment  # noqa: E402

__all__ = ["P5FeatureConverter", "add_token_features", "register"]

register_from_environment()
