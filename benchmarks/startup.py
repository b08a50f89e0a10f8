"""CPU seconds of `rlhub --help` and `rlhub list`, beside a bare Python and TRL's command."""

import resource
import statistics
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent
COMMANDS = {
    "python -c pass": 15,
    "rlhub --help": 15,
    "rlhub list": 15,
    "trl --help": 3,
}


def cpu_seconds(command: str) -> float:
    program, *arguments = command.split()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([BIN / program, *arguments], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    for command, repeats in COMMANDS.items():
        print(f"{command:16} {statistics.median(cpu_seconds(command) for _ in range(repeats)):.3f} CPU s")
