"""Mutants judged for each CPU second, on HumanEval with its own tests: `rlhub score` against mutmut.

CPU time is the whole machine's, since Docker's is in no child of ours. So nothing else should be running.
"""

import argparse
import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BIN = Path(sys.executable).parent
MUTMUT = {
    "mutmut, as it comes": "",
    # As it comes, it lets an endless mutant burn 15 s. This gives one 0.1 s, as rlhub's backstop does.
    "mutmut, tuned": """
pytest_add_cli_args = ["-p", "no:cacheprovider", "--assert=plain"]
timeout_multiplier = 1.0
timeout_constant = 0.1
""",
}


def busy_seconds() -> float:
    user, nice, system, _, _, irq, soft_irq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + soft_irq) / os.sysconf("SC_CLK_TCK")


def measured(*command: object, cwd: Path) -> tuple[float, str]:
    before = busy_seconds()
    variables = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run([*map(str, command)], cwd=cwd, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit((done.stdout + done.stderr)[-3000:])
    time.sleep(0.5)  # for containers to be removed
    return busy_seconds() - before, done.stdout


def report(name: str, mutants: float, killed: float, seconds: float) -> float:
    print(f"{name:40} {mutants:6.0f} mutants, {killed / mutants:.0%} killed, {seconds:6.2f} CPU s: ", end="")
    print(f"{mutants / seconds:6.0f} a second", flush=True)
    return mutants / seconds


def mutmut(rows: list[dict], folder: Path, name: str) -> float:
    for inner in ("problems", "tests"):
        (folder / inner).mkdir(parents=True)
    (folder / "pyproject.toml").write_text(f'[tool.mutmut]\nsource_paths = ["problems"]\n{MUTMUT[name]}')
    (folder / "problems/__init__.py").touch()
    for n, row in enumerate(rows):
        (folder / f"problems/p{n}.py").write_text(row["prompt"] + row["canonical_solution"])
        test = f"from problems.p{n} import *\n{row['test']}\ndef test_it():\n    check({row['entry_point']})\n"
        (folder / f"tests/test_p{n}.py").write_text(test)
    seconds, _ = measured(BIN / "mutmut", "run", cwd=folder)
    metas = [json.loads(path.read_text()) for path in folder.glob("mutants/problems/*.meta")]
    codes = [code for meta in metas for code in meta["exit_code_by_key"].values()]
    assert None not in codes
    return report(name, len(codes), sum(code not in (0, 33) for code in codes), seconds)


def rlhub(rows: list[dict], folder: Path, data: Path, engine: str) -> float:
    with (folder / "replies.jsonl").open("w") as file:
        for row in rows:
            replies = [f"```python\n{row['test']}\ncheck({row['entry_point']})\n```"]
            print(json.dumps({"task": row["task_id"], "replies": replies}), file=file)
    command = [
        BIN / "rlhub",
        "score",
        "mutation",
        "replies.jsonl",
        "--data",
        data,
        f"--set=env.sandbox.engine={engine}",
    ]
    runs = [measured(*command, cwd=folder) for _ in range(5)]
    parts = [score["parts"] for line in runs[0][1].splitlines() for score in json.loads(line)["scores"]]
    assert len(parts) == len(rows) and all(own["passed"] == own["tests"] for own in parts)
    counts = sum(own["mutants"] for own in parts), sum(own["mutants"] * own["mutation_score"] for own in parts)
    return report(f"rlhub score, {engine}", *counts, statistics.median(seconds for seconds, _ in runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="HumanEval.jsonl.gz")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    with gzip.open(options.data) as file, tempfile.TemporaryDirectory() as path:
        rows = [json.loads(line) for line in file]
        peers = {name: mutmut(rows, Path(path, str(n)), name) for n, name in enumerate(MUTMUT) if not options.no_peer}
        for engine in ("bubblewrap", "docker"):
            ours = rlhub(rows, Path(path), options.data.resolve(), engine)
            for name, peer in peers.items():
                print(f"{'':40} {ours / peer:6.0f}x {name}")


if __name__ == "__main__":
    main()
