"""Seconds for one GRPO step, in rlhub and in several configurations of TRL.

The work: SmolLM2-135M's shape, 2 chess prompts of about 230 tokens, 8 replies of 16 tokens each, no KL.
The weights are random, so no reply ends early or repeats another, and no group is flat.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from itertools import islice
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS, REPLIES, REPLY_TOKENS = 2, 8, 16

TRL = {
    "TRL fp32, micro-batches of 16": {"per_device_train_batch_size": 16},
    "TRL fp32, micro-batches of 8": {"per_device_train_batch_size": 8},
    "TRL fp32, micro-batches of 4": {"per_device_train_batch_size": 4},
    "TRL fp32, continuous batching": {"per_device_train_batch_size": 4, "use_transformers_continuous_batching": True},
    "TRL bf16 autocast": {"per_device_train_batch_size": 8, "bf16": True},
}
RLHUB = {"rlhub fp32": "fp32", "rlhub bf16 autocast": "bf16"}


def checksum(reply: str) -> float:
    return zlib.crc32(reply.encode()) % 1000 / 1000


def prepare(folder: Path, steps: int, **shape: int) -> None:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    import rlhub

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.save_pretrained(folder / "model")
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(MODEL, **shape), dtype=torch.float32)
    model.save_pretrained(folder / "model")

    def length(task: rlhub.Task) -> int:
        return len(tokenizer.apply_chat_template(task.messages, add_generation_prompt=True)["input_ids"])

    tasks = islice((task for task in rlhub.tasks("chess") if 226 <= length(task) <= 234), steps * PROMPTS)
    lines = [json.dumps({"prompt": task.messages, "split": "train"}) for task in tasks]
    (folder / "prompts.jsonl").write_text("\n".join(lines))


def run_rlhub(folder: Path, steps: int, precision: str) -> list[float]:
    from rlhub_trainers import train

    out = folder / precision
    keys = {"tasks_per_step": PROMPTS, "group_size": REPLIES, "sampling": {"max_tokens": REPLY_TOKENS}}
    keys |= {"model": str(folder / "model"), "precision": precision, "device": "cpu", "optimizer": {"lr": 1e-6}}
    train("dataset", data=folder / "prompts.jsonl", reward=checksum, steps=steps, out=out, **keys)
    metrics = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    assert all(step["flat_share"] == 0 and step["reply_tokens"] > REPLY_TOKENS - 1 for step in metrics)
    return [step["seconds"] for step in metrics]


def run_trl(folder: Path, steps: int, options: dict) -> list[float]:
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    seconds = []

    class Timer(TrainerCallback):
        def on_step_begin(self, *_, **__):
            self.start = time.monotonic()

        def on_step_end(self, *_, **__):
            seconds.append(time.monotonic() - self.start)

    config = GRPOConfig(
        **{"bf16": False, "activation_checkpointing": False} | options,
        gradient_accumulation_steps=PROMPTS * REPLIES // options["per_device_train_batch_size"],
        num_generations=REPLIES,
        max_completion_length=REPLY_TOKENS,
        max_steps=steps,
        learning_rate=1e-6,
        use_cpu=True,
        output_dir=str(folder / "trl"),
        save_strategy="no",
        report_to="none",
    )
    rows = [json.loads(line) for line in (folder / "prompts.jsonl").read_text().splitlines()]
    GRPOTrainer(
        str(folder / "model"),
        reward_funcs=lambda completions, **_: [checksum(reply[0]["content"]) for reply in completions],
        args=config,
        train_dataset=Dataset.from_list(rows),
        callbacks=[Timer()],
    ).train()
    return seconds


def measure(name: str, folder: Path, options: argparse.Namespace) -> float | None:
    """Each arm gets a process of its own. The first step, which warms up, is left out."""
    command = [sys.executable, __file__, "--arm", name, "--folder", folder, "--steps", str(options.steps)]
    env = os.environ | {"OMP_NUM_THREADS": str(options.threads), "HF_HUB_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        print(f"{name:32} does not run here: {done.stderr.strip().splitlines()[-1][:200]}", flush=True)
        return None
    seconds, peak = json.loads(done.stdout.splitlines()[-1])
    median = statistics.median(seconds[1:])
    print(f"{name:32} {median:6.2f} s a step   peak memory {peak / 2**30:.1f} GiB", flush=True)
    return median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--only", default="", help="run the arms whose name holds this text")
    parser.add_argument("--arm", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.arm:
        run, setting = (run_trl, TRL[options.arm]) if options.arm in TRL else (run_rlhub, RLHUB[options.arm])
        seconds = run(options.folder, options.steps, setting)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print("\n" + json.dumps([seconds, peak]))
        return
    import torch

    # Without bf16 instructions, a CPU multiplies several times more slowly in bf16 than in fp32.
    has_bf16 = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    only = options.only or ("" if has_bf16 else "fp32")
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), options.steps)
        found = {name: measure(name, Path(folder), options) for name in (*RLHUB, *TRL) if only in name}
    ours, theirs = ([found[name] for name in arms if found.get(name)] for arms in (RLHUB, TRL))
    if ours and theirs:
        print(f"best against best: {min(theirs) / min(ours):.2f}x")


if __name__ == "__main__":
    main()
