"""The one training loop, its stages and its backends."""

from typing import TYPE_CHECKING

from rlhub._lazy import exports

if TYPE_CHECKING:
    from .adapters.verl.export import export_verl as export_verl
    from .checking import check as check
    from .losses import LossTerm as LossTerm, Tokens as Tokens
    from .rows import Row as Row
    from .run import Run as Run
    from .stages import Method as Method, Step as Step, stage as stage
    from .training import train as train

__getattr__, __all__ = exports(
    __name__,
    {
        "adapters.verl.export": ["export_verl"],
        "checking": ["check"],
        "losses": ["LossTerm", "Tokens"],
        "rows": ["Row"],
        "run": ["Run"],
        "stages": ["Method", "Step", "stage"],
        "training": ["train"],
    },
)
