"""The one training loop, its stages and its backends."""

from typing import TYPE_CHECKING

from rlhub._lazy import exports

if TYPE_CHECKING:
    from .losses import LossTerm as LossTerm, Tokens as Tokens
    from .rows import Row as Row
    from .run import Run as Run
    from .stages import Method as Method, Step as Step, stage as stage
    from .training import train as train

__getattr__, __all__ = exports(
    __name__,
    {
        "losses": ["LossTerm", "Tokens"],
        "rows": ["Row"],
        "run": ["Run"],
        "stages": ["Method", "Step", "stage"],
        "training": ["train"],
    },
)
