"""Installs rlhub into new virtual environments outside the checkout, as users do."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT, sums, tagged, write_lines

pytestmark = pytest.mark.real


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the working tree as it stands."""
    folder = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).stdout.splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    for arguments in ("init -q", "add -A", "-c user.name=test -c user.email=test@example.org commit -qm test"):
        run("git", *arguments.split(), cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheels(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for project in (source, source / "plugins/chess"):
        run(sys.executable, "-m", "build", "--outdir", folder, project)
    return folder


@pytest.fixture
def venv(monkeypatch):
    monkeypatch.setenv("PIP_CONSTRAINT", str(ROOT / "constraints.txt"))
    run(sys.executable, "-m", "venv", "venv")
    yield Path("venv/bin").resolve()
    shutil.rmtree("venv")


def listed(venv, key):
    return [item["name"] for item in json.loads(run(venv / "rlhub", "list", "--json").stdout)[key]]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_install_chess_and_train(origin, venv, source, wheels, tiny_model):
    wheel = next(wheels.glob("rlhub-*.whl"))
    run(
        venv / "pip",
        "install",
        f"{wheel}[train]" if origin == "wheel" else f"rlhub[train] @ git+file://localhost{source}",
    )
    assert "chess" in listed(venv, "available")
    assert "rlhub install chess" in run(venv / "rlhub", "tasks", "chess", status=2).stderr
    run(venv / "rlhub", "install", "chess")
    assert "chess" in listed(venv, "environments") and "chess" not in listed(venv, "available")
    trained = run(venv / "rlhub", "train", "chess/demo", "--model", tiny_model, "--steps", 1, "--out", "run")
    assert "baseline: first listed" in trained.stdout and Path("run/model/config.json").exists()


def test_the_readmes_pip_line_brings_no_torch_and_scores_and_evaluates(venv, source, server):
    [line] = re.findall(r"^pip install \. [^#\n]+", (ROOT / "README.md").read_text(), re.MULTILINE)
    run(venv / "pip", *shlex.split(line)[1:], cwd=source)
    assert "torch" not in run(venv / "pip", "freeze").stdout
    replies = write_lines("replies.jsonl", [{"task": "t1", "replies": tagged(2)}])
    assert '"value": 1.0' in run(venv / "rlhub", "score", "dataset", replies, "--data", sums()).stdout
    evaluated = run(venv / "rlhub", "eval", "chess", "--model", "m", "--base-url", server.url, "--limit", 3)
    assert "puzzle accuracy" in evaluated.stdout
    assert "`train` extra" in run(venv / "rlhub", "train", "chess/demo", status=2).stderr
    assert "clip" in run(venv / "rlhub", "show", "grpo").stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_install_works_through_uv_where_there_is_no_pip(origin, source, wheels):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "UV_NATIVE_TLS": "1"}
    run("uv", "venv", "--python", sys.executable, "venv", env=env)
    rlhub = next(wheels.glob("rlhub-*.whl")) if origin == "wheel" else f"git+{source.as_uri()}"
    run("uv", "pip", "install", "--python", "venv", rlhub, env=env)
    run("venv/bin/rlhub", "install", "chess", env=env)
    assert "chess" in listed(Path("venv/bin"), "environments")
