"""The training loop: restore, step, validate, save."""

import contextlib
import logging
import math
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np

from p5_jax import hosts
from p5_jax.errors import Terminated
from p5_jax.model.loss import example_count
from p5_jax.model.t5 import T5
from p5_jax.runs.checkpoints import UNLOGGED, Checkpoints, Progress, merit
from p5_jax.runs.config import TrainConfig
from p5_jax.runs.run import Run
from p5_jax.training import feeding, interrupts, memory
from p5_jax.training.log import TrainingLog
from p5_jax.training.meter import Meter
from p5_jax.training.profile import Profile
from p5_jax.training.step import State, Trainer
from p5_jax.training.validation import Validation

_log = logging.getLogger(__name__)
Validate = Callable[[T5], dict[str, float]]


def run_training(
    run: Run,
    trainer: Trainer,
    feed: feeding.Feed,
    rows: int,
    validate: Validation,
    given_weights: Callable[[], Mapping[str, np.ndarray]],
    check_lock: Callable[[], None],
    gin_text: str,
    profile: bool = False,
) -> None:
    """Trains from the run's latest checkpoint, or from the start, up to the trainer's last step."""
    config, steps = trainer.config, trainer.steps
    period = config.eval_period or max(math.ceil(steps / config.validations), min(steps, 50))
    # SIGTERM is fatal until there is something to save, and then only noted until the last save is whole.
    with contextlib.ExitStack() as signals, contextlib.ExitStack() as stack:
        enter = stack.enter_context
        enter(memory.explained(trainer))
        enter(interrupts.full_disk_explained(run.path))
        checkpoints = enter(Checkpoints(run.checkpoint_folder, writing=True))
        saved = checkpoints.saved()
        start: Progress = (saved or [{"step": 0, "examples": 0, "seconds": 0.0}])[-1]
        if start["step"] >= steps or _stalled(saved, config, period):
            _log.info(f"Nothing to do: this run finished at step {start['step']:,}.")
            return
        memory.fit(trainer, rows, feed.widths)
        hosts.on_lead(lambda: run.record(config, gin_text))
        share = trainer.share(rows)
        own = feeding.own_batches(feed, rows, start["step"], share)
        batches = enter(feeding.ahead(own, 4 * len(share.rows) * sum(feed.widths.values())))
        if start["step"]:
            _log.info(f"Resuming from step {start['step']:,}.")
            state = checkpoints.state(start["step"], trainer.abstract_state)
        else:
            state = trainer.initial_state(given_weights())
        log = enter(contextlib.closing(TrainingLog(run.path, start, steps))) if hosts.is_lead() else None
        tracer = enter(Profile(run.path / "profile" if profile and log else None, start["step"] + 1, steps))
        terminated = signals.enter_context(interrupts.noting_sigterm())
        hosts.meet()
        meter = Meter(start, jax.process_count() // share.count)

        def report(validated: State | None = None, figures: Validate = validate) -> Progress | None:
            """Waits for the step that the meter has yet to read, and logs it if it is due."""
            if not meter.read():
                return None
            if log:
                log.tick()
            if validated is None and meter.step % config.log_period:
                return None
            model = validated and trainer.abstract_model.model(hosts.local_copy(validated["weights"]))
            line = meter.line(figures(model) if model else {})
            if log:
                log.write(line)
            return line

        def save(state: State, progress: Progress) -> None:
            # A step's loss is that of the weights before it, and saving deletes an older checkpoint.
            if not trainer.is_finite(state):
                raise interrupts.not_finite("The weights are", progress["step"])
            hosts.on_lead(check_lock)
            if log:
                log.flush()  # a checkpoint is never ahead of the log
            checkpoints.save(state, progress)
            saved.append(progress)

        for step in range(start["step"] + 1, steps + 1):
            tracer.before(step, state)
            batch = next(batches)
            state, loss = trainer.step(state, batch, step)
            report()  # on the step before, while the device takes this one
            meter.add(loss, int(example_count(batch)), terminated.is_set())
            saving = step % period == 0 or step == steps
            if saving or (step == 1 and config.pretrained is not None):  # where it starts from
                line = report(state, validate if saving else validate.losses)
                if saving and line:
                    save(state, line)
                    if _stalled(saved, config, period):
                        _log.info(f"Stopping at step {step:,}: validation has stopped improving.")
                        return
            # Several hosts go by their vote alone, which they all read at the same step.
            if step < steps and (meter.stopping if hosts.several() else terminated.is_set()):
                if not saving:
                    report()
                    save(state, meter.paused())
                raise Terminated(f"Stopped by SIGTERM and saved step {step:,}. The same command resumes.")


def _stalled(saved: Sequence[Progress], config: TrainConfig, period: int) -> bool:
    """Early stopping. The best and the latest checkpoints are all of its state.

    A run that SIGTERM stopped between validations had not stalled at the last one.
    """
    if not saved or config.steps or not config.patience or UNLOGGED in saved[-1]:
        return False
    return saved[-1]["step"] - max(saved, key=merit)["step"] >= config.patience * period
