import numpy as np

from p5_jax.api.trained import Trained
from p5_jax.prompts import examples


def test_a_batch_that_shrinks_as_rows_end_writes_what_small_batches_write(trained_run):
    trained = Trained(trained_run)
    prompter, predictor = trained.prompter, trained.predictor
    cases = prompter.sampler.plain(prompter.data.rows("test")[:24])
    prompts = examples.stack(
        [
            predictor.prompts(prompter.templates[p], cases.take(slice(n)))
            for p, n in (("2-14", 20), ("3-9", 12))
        ]
    )
    together = predictor.tokens(prompts)
    apart = [predictor.tokens(examples.take(prompts, part)) for part in np.arange(32).reshape(2, -1)]
    assert together == apart[0] + apart[1] and len(set(map(len, together))) > 1
