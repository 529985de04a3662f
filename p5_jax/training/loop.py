"""The training loop: restore, step, validate, save."""

import contextlib
import logging
import math
from collections.abc import Callable, Sequence

import jax

from p5_jax import hosts
from p5_jax.answers.calibration import Calibration
from p5_jax.errors import Terminated
from p5_jax.model.heads.tables import with_cold_items
from p5_jax.model.loss import example_count
from p5_jax.runs.checkpoints import UNTRAINED, Checkpoint, Checkpoints, Progress, State
from p5_jax.runs.config import TrainConfig
from p5_jax.training import feeding, interrupts, memory
from p5_jax.training.job import TrainingJob
from p5_jax.training.log import TrainingLog
from p5_jax.training.meter import Meter
from p5_jax.training.profile import Profile

_log = logging.getLogger(__name__)


def run_training(job: TrainingJob, check_lock: Callable[[], None], gin_text: str, profile: bool) -> None:
    """Trains from the run's latest checkpoint, or from the start, up to its last step."""
    run, trainer, feed, rows = job.run, job.trainer(), job.feed, job.length.rows
    config, steps = trainer.config, trainer.steps
    period = config.eval_period or max(math.ceil(steps / config.validations), min(steps, 50))
    # SIGTERM is fatal until there is something to save, and then only noted until the last save is whole.
    with contextlib.ExitStack() as signals, contextlib.ExitStack() as stack:
        enter = stack.enter_context
        enter(memory.explained(trainer))
        enter(interrupts.full_disk_explained(run.path))
        checkpoints = enter(Checkpoints(run, writing=True))
        saved = checkpoints.saved()
        start: Progress = saved[-1].progress if saved else UNTRAINED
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
            state = checkpoints.state(saved[-1], trainer.abstract_state)
        else:
            state = trainer.initial_state(job.start[1])
        log = enter(contextlib.closing(TrainingLog(run.path, start, steps))) if hosts.is_lead() else None
        tracer = enter(Profile(run.path / "profile" if profile and log else None, start["step"] + 1, steps))
        terminated = signals.enter_context(interrupts.noting_sigterm())
        hosts.meet()
        meter = Meter(start, jax.process_count() // share.count)

        def report(validated: State | None = None, losses_only: bool = False) -> Checkpoint | None:
            """Waits for the step that the meter has yet to read, and logs it if it is due."""
            if not meter.read():
                return None
            if log:
                log.tick()
            if validated is None and meter.step % config.log_period:
                return None
            figures: dict[str, float] = {}
            calibration = Calibration()
            if validated:
                weights = with_cold_items(run.spec, hosts.local_copy(validated["weights"]), job.builder.data)
                model = trainer.abstract_model.model(weights)
                figures, calibration = job.validation(model, losses_only)
            line = meter.line(figures)
            if log:
                log.write(line, calibration)
            return Checkpoint(line, calibration)

        def save(state: State, checkpoint: Checkpoint) -> None:
            # A step's loss is that of the weights before it, and saving deletes an older checkpoint.
            if not trainer.is_finite(state):
                raise interrupts.not_finite("The weights are", checkpoint.step)
            hosts.on_lead(check_lock)
            if log:
                log.flush()  # a checkpoint is never ahead of the log
            checkpoints.save(state, checkpoint)
            saved.append(checkpoint)

        for step in range(start["step"] + 1, steps + 1):
            tracer.before(step, state)
            batch = next(batches)
            state, loss = trainer.step(state, batch, step)
            report()  # on the step before, while the device takes this one
            meter.add(loss, int(example_count(batch)), terminated.is_set())
            saving = step % period == 0 or step == steps
            if saving or (step == 1 and config.pretrained is not None):  # where it starts from
                checkpoint = report(state, losses_only=not saving)
                if saving and checkpoint:
                    save(state, checkpoint)
                    if step < steps and _stalled(saved, config, period):
                        _log.info(f"Stopping at step {step:,}: validation has stopped improving.")
                        return
            # Several hosts go by their vote alone, which they all read at the same step.
            if step < steps and (meter.stopping if hosts.several() else terminated.is_set()):
                if not saving:
                    report()
                    save(state, Checkpoint(meter.paused()))
                raise Terminated(f"Stopped by SIGTERM and saved step {step:,}. The same command resumes.")


def _stalled(saved: Sequence[Checkpoint], config: TrainConfig, period: int) -> bool:
    """Early stopping. The best and the latest checkpoints are all of its state.

    A run that SIGTERM stopped between validations had not stalled at the last one.
    """
    if not saved or config.steps or not config.patience or not saved[-1].is_validated:
        return False
    return saved[-1].step - max(saved, key=Checkpoint.merit).step >= config.patience * period
