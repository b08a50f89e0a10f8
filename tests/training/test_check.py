"""`rlhub train --check` passes a sound backend, and catches each fault that it names."""

import os
import shutil
from pathlib import Path

import pytest
import torch

from helpers import cli, sums
from rlhub import UsageError
from rlhub.concurrency import run_sync
from rlhub.scoring.workers import Target, Workers
from rlhub.settings import Recipe
from rlhub_trainers import check
from rlhub_trainers.backends import hardware
from rlhub_trainers.backends.local.backend import LocalBackend
from rlhub_trainers.estimate import estimate
from tiny import backend_of, save_model


def failed(tiny_model):
    keys = {"sampling": {"max_tokens": 6, "top_p": 0.9}, "device": "cpu", "warm_start": {"steps": 5}}
    findings = check("dataset", data=sums(), reward=lambda reply: len(reply), model=tiny_model, **keys)
    return [finding["check"] for finding in findings if finding["status"] != "ok"]


def test_the_command_passes_and_leaves_nothing(tiny_model):
    command = ["train", "dataset", "--data", sums(), "--model", tiny_model, "--set", "sampling.max_tokens=4", "--check"]
    assert [line.split("  ")[1] for line in cli(*command).stdout.splitlines() if " ok " in line] == [
        *("memory", "disk", "two steps", "agreement", "weight sync", "save and load")
    ]
    assert os.listdir() == ["sums.csv"]


def test_a_sampler_that_keeps_old_weights_is_caught(tiny_model, monkeypatch):
    stale = backend_of(tiny_model).sample
    monkeypatch.setattr(LocalBackend, "sample", lambda _, *arguments: stale(*arguments))
    assert "weight sync" in failed(tiny_model)


def test_a_sampler_at_another_temperature_is_caught(tiny_model, monkeypatch):
    sample = LocalBackend.sample
    monkeypatch.setattr(
        LocalBackend, "sample", lambda self, asked, _, __: sample(self, asked, self.chat.decoding(2, 1))
    )
    assert "agreement" in failed(tiny_model)


def test_a_load_without_the_optimizer_is_caught(tiny_model, monkeypatch):
    assert failed(tiny_model) == []
    monkeypatch.setattr(LocalBackend, "load", lambda self, folder: self._load_weights(folder / "model"))
    assert failed(tiny_model) == ["save and load"]


def test_too_little_disk_is_caught(tiny_model, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert failed(tiny_model) == ["disk"]


def test_the_estimate_of_disk_is_three_real_checkpoints_and_the_model(tmp_path):
    model = save_model(tmp_path / "model", hidden_size=256, intermediate_size=512)
    backend = backend_of(model)
    backend.begin_rl(keep_reference=True)
    backend.step(0.1)
    backend.save(Path("checkpoint"))
    backend.export(Path("final"))
    checkpoint, final = (
        sum(file.stat().st_size for file in Path(name).rglob("*.*")) for name in ("checkpoint", "final")
    )
    need = estimate(Recipe(model=model), backend.hardware, [], reference=True)
    assert need.disk == pytest.approx(3 * checkpoint + final, rel=0.03)
    assert need.state == 20 * need.parameters == 20 * backend.model.num_parameters()


def test_scoring_sees_only_the_reserved_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    assert hardware.split_gpus(1) == (["4", "6"], ["7"])
    with pytest.raises(UsageError, match="has 3 GPUs"):
        hardware.split_gpus(4)
    workers = Workers()
    hardware.reserve_here(workers, 2)
    assert run_sync(workers.run(Target(os.getenv, "getenv", 30), [("CUDA_VISIBLE_DEVICES",)])) == [(True, "6,7")]
    workers.close()
