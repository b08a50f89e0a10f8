"""Rewards and environments for LLM reinforcement learning."""

from typing import TYPE_CHECKING

from ._lazy import exports

if TYPE_CHECKING:
    from .answers import AnswerFormat as AnswerFormat, Fenced as Fenced, FreeText as FreeText, Tagged as Tagged
    from .api import score as score, show as show, tasks as tasks
    from .catalogue import listing as listing
    from .environment import Baseline as Baseline, Environment as Environment, TaskStream as TaskStream
    from .errors import Invalid as Invalid, RunError as RunError, UsageError as UsageError
    from .evaluation import evaluate as evaluate
    from .hookspecs import Lazy as Lazy, hookimpl as hookimpl
    from .installer import install as install
    from .options import Options as Options
    from .rewards import Gate as Gate, Reward as Reward, Sum as Sum, bounded as bounded
    from .server_policy import ServerPolicy as ServerPolicy
    from .tables import read_table as read_table
    from .types import (
        Episode as Episode,
        Group as Group,
        Message as Message,
        Policy as Policy,
        Score as Score,
        Span as Span,
        Task as Task,
        Turn as Turn,
    )

__getattr__, __all__ = exports(
    __name__,
    {
        "answers": ["AnswerFormat", "Fenced", "FreeText", "Tagged"],
        "api": ["score", "show", "tasks"],
        "catalogue": ["listing"],
        "environment": ["Baseline", "Environment", "TaskStream"],
        "errors": ["Invalid", "RunError", "UsageError"],
        "evaluation": ["evaluate"],
        "hookspecs": ["Lazy", "hookimpl"],
        "installer": ["install"],
        "options": ["Options"],
        "rewards": ["Gate", "Reward", "Sum", "bounded"],
        "server_policy": ["ServerPolicy"],
        "tables": ["read_table"],
        "types": ["Episode", "Group", "Message", "Policy", "Score", "Span", "Task", "Turn"],
    },
)
