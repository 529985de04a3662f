"""What validation decided about serving a checkpoint. It is stored with that checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# The prior has weights of its own for each mode: all items, with the seen ones hidden or kept;
# listed candidates, by a prompt that shows the model a history or by one that does not; and ratings.
HIDDEN, KEPT, LISTED, BLIND, RATING = MODES = ("hidden", "kept", "listed", "blind", "rating")


@dataclass(frozen=True)
class Calibration:
    """Whatever validation could not decide is None or missing."""

    hide_seen: bool | None = None
    prior_weights: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # by mode, then by term
    prior_modes: Sequence[str] = ()  # in which the prior did better than the model alone
    own_text: Mapping[str, bool] = field(default_factory=dict)  # by target: whether it beat quoting

    @property
    def prior(self) -> dict[str, Mapping[str, float]]:
        """The weights of the modes in which the prior is on."""
        return {mode: self.prior_weights[mode] for mode in MODES if mode in self.prior_modes}

    @property
    def own_text_fields(self) -> list[str]:
        return sorted(target for target, is_own in self.own_text.items() if is_own)
