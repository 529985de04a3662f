"""Writes a run's answers for every user."""

import json
from pathlib import Path

import numpy as np
from tqdm import tqdm

from p5_jax.api.trained import Trained
from p5_jax.decoding import job
from p5_jax.errors import P5Error
from p5_jax.evaluation.studies import cases_for
from p5_jax.folders import replacing
from p5_jax.prompts.plan import task_name

_BLOCK = 16_384


def infer(
    trained: Trained,
    output_dir: str | Path,
    split: str | None = None,
    prompt: str | None = None,
    count: int = 10,
    hide_seen: bool | None = None,
) -> Path:
    """Writes one JSONL shard, named as T5X names it, and returns its path."""
    prompter, data = trained.prompter, trained.prompter.data
    template = prompter.template(prompt) if prompt else prompter.plan.ranking_prompt()
    if template is None:
        raise P5Error(
            "This run was trained on no prompt that ranks all items. Name another with --gin.PROMPT."
        )
    prompter.plan.require(template)
    job.check_count(count)
    if split is None:
        if not template.ranks_all_items:
            raise P5Error(f"Prompt {template.id} asks about a record, so it needs --gin.SPLIT=test or valid.")
        asked = np.arange(data.num_users)
    else:
        asked = data.held_out(split)
        asked = asked[prompter.plan.suits(template, asked, split)]
        if template.ranks_all_items:  # a user's held-out rows share one history, and so one list
            asked = asked[np.unique(data.user[asked], return_index=True)[1]]
    hide_seen = trained.hide_seen if hide_seen is None else hide_seen

    path = Path(output_dir) / f"{task_name(template.family)}-predict.jsonl-00000-of-00001"
    with replacing(path) as file, tqdm(total=len(asked), unit="line", disable=None) as bar:
        for start in range(0, len(asked), _BLOCK):
            block = asked[start : start + _BLOCK]
            cases = (
                prompter.sampler.futures(block)
                if split is None
                else cases_for(prompter, template, block, split)
            )
            for line in job.lines(trained.predictor, template, cases, count, hide_seen):
                file.write(json.dumps(line, ensure_ascii=False) + "\n")
            bar.update(len(block))
    path.with_name(f"{path.name}.COMPLETED").touch()
    return path
