"""The jobs that the plugin runs in a sandbox."""

import gc
import os
import sys
import warnings
from importlib import import_module
from typing import TYPE_CHECKING

from .guests import Guests
from .inputs import Inputs
from .judge import Judge, be_a_solution
from .kills import Kills, allowance, first_difference
from .progress import Progress
from .subject import RECURSION_LIMIT, Subject

if TYPE_CHECKING:
    from rlhub_envs.sandbox.inside.job import Job

for common in ("bisect", "copy", "functools", "hashlib", "heapq", "typing"):  # once, and not in every job
    import_module(common)


def mutate(job: "Job") -> None:
    _prepare()
    request = job.read()
    kills = Kills(job, Progress(job, request["fatal"]), request)
    if "sources" in request:
        kills.run()
    else:
        _find_equivalent(kills, Inputs(request["inputs"], request["entry_point"]))


def judge(job: "Job") -> None:
    _prepare()
    guests = Guests(job, be_a_solution)
    request = job.read()
    judging = Judge(guests, Progress(job, request["fatal"]), request)
    judging.generated() if "max_tests" in request else judging.hidden()


def _find_equivalent(kills: Kills, inputs: Inputs) -> None:
    """The mutants that no input tells from the original."""
    cases = list(inputs.cases(kills.original))
    limits = allowance(max([0, *(case.steps for case in cases)]), max([0, *(case.seconds for case in cases)]))
    calls = [(case.request, case.outcome) for case in cases]
    same = [
        index
        for index, mutant in enumerate(kills.mutants)
        if not kills.progress.begin(str(index)) and first_difference(Subject(mutant.code, *limits), calls)[0] is None
    ]
    kills.progress.finish(equivalent=same)


def _prepare() -> None:
    gc.set_threshold(100_000)  # each pass would copy more of the pages that the fork shares
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # what code prints is no verdict, and no fault
    sys.setrecursionlimit(RECURSION_LIMIT)
    sys.set_int_max_str_digits(0)
    warnings.simplefilter("ignore")
