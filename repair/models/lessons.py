"""What one job has learnt of one model from its replies. No provider says any of this beforehand."""

from sourcekeep.repair.models.pacing import Pace
from sourcekeep.repair.models.protocols import Usage
from sourcekeep.repair.models.setbacks import Setbacks
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.models.thinking import RoomToThink


class Lessons:
    """Shared by all of a job's calls to the model, whether a writer, a reader or a pipeline makes them."""

    def __init__(self, spec: ModelSpec):
        self.pace = Pace(spec.concurrency)
        self.room = RoomToThink(spec.max_reasoning_tokens)
        self.setbacks = Setbacks()
        self.keeps_to_limits = False  # whether a reply has shown that a limit on output holds
        self.has_finished = False  # whether any reply has been whole
        self._excess = Usage(0, 0)  # the most that the provider has counted beyond our worst case

    def to_reserve(self, worst: Usage) -> Usage:
        """Return what to set aside for a call whose worst case we put at `worst`."""
        return Usage(worst.input + self._excess.input, worst.output + self._excess.output)

    def note_usage(self, worst: Usage, used: Usage) -> None:
        """Reserve more from now on if a call used more than its worst case, as with a provider's own system prompt."""
        self._excess = Usage(
            max(self._excess.input, used.input - worst.input),
            max(self._excess.output, used.output - worst.output),
        )
