"""Seconds for one small Python job: a warm rlhub sandbox against a container, or a process, of its own."""

import statistics
import subprocess
import time
from collections.abc import Callable

from rlhub_envs.sandbox import Sandbox, engines

JOB = "print(sum(n * n for n in range(1000)))"
ANSWER = "332833500\n"


def median_seconds(name: str, run: Callable[[], str], repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        assert run() == ANSWER
        times.append(time.perf_counter() - started)
    print(f"{name:24} {1000 * (median := statistics.median(times[1:])):7.2f} ms", flush=True)
    return median


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def main() -> None:
    image = engines.docker(None, 2**30, 32)[0][-1]
    run = ["docker", "run", "--rm", "--network=none", "--log-driver=none"]
    python = ["python3", "-I", "-S", "-c"]
    peer = median_seconds("docker run", lambda: output_of(*run, image, *python, JOB), 20)
    container = output_of(*run, "--detach", image, *python, "import time; time.sleep(60)").strip()
    try:
        median_seconds("docker exec", lambda: output_of("docker", "exec", container, *python, JOB), 20)
    finally:
        output_of("docker", "kill", container)
    for engine in ("docker", "bubblewrap"):
        sandbox = Sandbox(engine=engine)
        ours = median_seconds(f"rlhub, {engine}", lambda sandbox=sandbox: sandbox.run(JOB).stdout, 1000)
        print(f"{'':24} {peer / ours:7.0f}x docker run")


if __name__ == "__main__":
    main()
