"""Seconds for one GRPO step on a CPU: rlhub's verl backend against verl's own trainer, `main_ppo`.

The work is that of grpo_step.py. Both run verl's FSDP2 engine on one rank in fp32, with the same sampler and reward.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
SMALL = {"num_hidden_layers": 4, "hidden_size": 256, "intermediate_size": 768}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2}

NO_OLD_PASS = ["algorithm.rollout_correction.bypass_mode=true", "algorithm.rollout_correction.rollout_is=null"]
BUDGET = "actor_rollout_ref.actor.ppo_max_token_len_per_gpu"
MAIN_PPO = {
    "as exported": [],
    "no old pass, fused head": [*NO_OLD_PASS, "actor_rollout_ref.model.use_fused_kernels=true"],
    **{f"no old pass, micro-batches of {n}": [*NO_OLD_PASS, f"{BUDGET}={n * 275 + 50}"] for n in (4, 2, 1)},
}
QUICK_POLLING = [
    f"trainer.v1.sampler.custom_sampler.path={HERE / 'verl_step.py'}",
    "trainer.v1.sampler.custom_sampler.name=quick_polling",
]


def quick_polling(**options):
    """verl looks for finished rollouts every 2 s, and has no setting for that."""
    from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer

    return ReplayBuffer(poll_interval=0.05, **options)


def output_of(*command: object) -> str:
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return done.stdout + done.stderr


def report(name: str, seconds: list[float]) -> float:
    """The first step, which warms up, and the last, which saves, are left out."""
    median = statistics.median(seconds[1:-1])
    print(f"{name:68} {median:6.2f} s", flush=True)
    return median


def main() -> None:
    from grpo_step import PROMPTS, REPLIES, REPLY_TOKENS, prepare

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=7)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--full", action="store_true", help="SmolLM2-135M's whole shape, in place of 4 layers of 256")
    options = parser.parse_args()
    rlhub = [sys.executable, "-m", "rlhub"]
    with tempfile.TemporaryDirectory() as path:
        folder = Path(path)
        prepare(folder, options.steps, **{} if options.full else SMALL)
        env = {"name": "dataset", "data": str(folder / "prompts.jsonl"), "reward": f"{HERE}/grpo_step.py:checksum"}
        recipe = {"env": env, "model": str(folder / "model"), "steps": options.steps, "optimizer": {"lr": 1e-6}}
        recipe |= {"tasks_per_step": PROMPTS, "group_size": REPLIES, "sampling": {"max_tokens": REPLY_TOKENS}}
        (folder / "recipe.yaml").write_text(json.dumps(recipe | {"device": "cpu", "threads": options.threads}))

        output_of(*rlhub, "train", folder / "recipe.yaml", "--backend", "verl", "--out", folder / "run")
        steps = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
        assert all(step["flat_share"] == 0 and step["reply_tokens"] > REPLY_TOKENS - 1 for step in steps)
        ours = report("rlhub train --backend verl", [step["seconds"] for step in steps])

        output_of(*rlhub, "export", "verl", folder / "recipe.yaml", "--out", folder / "export")

        def main_ppo(name: str, settings: list[str]) -> list[float]:
            """Seconds for a step, and for its sampling, which includes the polling."""
            log = output_of("sh", folder / "export/train.sh", "trainer.save_freq=-1", *settings)
            timings = {part: re.findall(rf"timing_s/{part}:([\d.]+)", log) for part in ("step", "gen")}
            return [report(f"main_ppo, {name}: {part}", [*map(float, own)]) for part, own in timings.items()]

        theirs = {name: main_ppo(name, settings) for name, settings in MAIN_PPO.items()}
        best = min(theirs, key=theirs.__getitem__)
        step, sampling = theirs[best]
        polling = sampling - main_ppo(f"{best}, quick polling", MAIN_PPO[best] + QUICK_POLLING)[1]
    print(f"against the best main_ppo: {step / ours:.2f}x")
    print(f"polling is {polling:.2f} s of its step; without it: {(step - polling) / ours:.2f}x")


if __name__ == "__main__":
    main()
