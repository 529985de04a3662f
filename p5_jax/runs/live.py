"""A run that answers a few requests at a time, and whose catalogue can change while it does."""

from p5_jax.decoding.batches import round_up
from p5_jax.decoding.online import OnlinePredictor
from p5_jax.model.config import ModelSpec
from p5_jax.model.heads.tables import with_spare_rows
from p5_jax.runs.loaded import LoadedRun

_LEAST_ROOM = 256  # items
_ROOM_SHARE = 32  # and otherwise one part in this many of the catalogue


class LiveRun(LoadedRun):
    """Its model has rows to spare, so that new items change no compiled shape until those are used up."""

    compiled_for: ModelSpec | None = None  # the sizes at which all of its programs have been compiled
    _programs: object = None  # the latest compiled, which a copy keeps alive until it has its own model

    def _predictor(self) -> OnlinePredictor:
        builder, (spec, weights) = self.builder, self.served_weights()
        stored = builder.data.original.num_items
        room = max(_LEAST_ROOM, stored // _ROOM_SHARE)
        rows = stored + room * round_up((builder.data.num_items - stored) // room + 1)
        model = with_spare_rows(spec, weights, rows if spec.num_items else 0)
        own = self.run.builder
        template = own.mixture.ranking_prompt()
        usual = own.longest(template, "inputs") if template else own.config.lengths["inputs"]
        predictor = OnlinePredictor(model, usual, own.longest_prompt + own.mixture.max_history)
        self._programs = predictor.programs
        return predictor
