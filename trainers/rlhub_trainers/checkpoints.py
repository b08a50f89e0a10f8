"""Checkpoints appear whole or not at all. The last and the best are kept."""

import pickle
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from rlhub import RunError
from rlhub.errors import describe
from rlhub.runs import publish

from .backends import Backend


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "checkpoints"

    def last(self) -> str | None:
        return max((path.name for path in self.folder.glob("step-*")), key=_order, default=None)

    def restore(self, backend: Backend) -> dict[str, Any] | None:
        """Loads the last checkpoint, if there is one, and returns the loop's state."""
        if not (last := self.last()):
            self._prune(keep=[])
            return None
        try:
            state = torch.load(self.folder / last / "state.pt", weights_only=True)
            backend.load(self.folder / last)
        except Exception as error:
            raise RunError(
                f"cannot load {self.folder / last} ({describe(error)}); check the memory and the files"
            ) from error
        self._prune(keep=[last, state["best_checkpoint"]])
        return state

    def save(self, name: str, backend: Backend, state: dict[str, Any]) -> None:
        def write(folder: Path) -> None:
            torch.save(state, folder / "state.pt")
            try:
                torch.load(folder / "state.pt", weights_only=True)
            except pickle.UnpicklingError as error:
                raise RunError("a method's state would not load; keep only plain values and tensors in it") from error
            backend.save(folder)

        if (self.folder / name).exists():  # the same weights, evaluated since
            torch.save(state, self.folder / name / ".state.pt")
            publish(self.folder / name / ".state.pt", self.folder / name / "state.pt")
        else:
            write_folder(self.folder / name, write)
        self._prune(keep=[name, state["best_checkpoint"]])

    def _prune(self, keep: list[str | None]) -> None:
        for path in [*self.folder.glob(".step-*"), *self.folder.glob("step-*")]:
            if path.name not in keep:
                # Renamed first, so that a kill cannot leave half a checkpoint under a real name.
                shutil.rmtree(path.rename(self.folder / f".{path.name}.old"))


def checkpoint_name(step: int, warm_step: int) -> str:
    return f"step-{step:06}" + (f"-warm-{warm_step:06}" if warm_step and not step else "")


def write_folder(final: Path, write: Callable[[Path], None]) -> None:
    partial = final.with_name(f".{final.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir(parents=True)
        write(partial)
        publish(partial, final)
    except RunError:
        raise
    except Exception as error:  # torch and safetensors each have their own error for a full disk
        raise RunError(f"cannot write {final} ({error}); free some disk and repeat the command") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _order(name: str) -> list[int]:
    return [int(part) for part in name.split("-") if part.isdigit()]
