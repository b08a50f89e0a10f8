"""Every key of a recipe."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from .options import Options, Words
from .types import Split

_Decay = Annotated[float, Field(ge=0, lt=1)]


def _layout(text: str) -> str:
    if not (found := re.fullmatch(r"(?:([1-9]\d{0,3}) ?[xX] ?)?([1-9]\d{0,2})", text.strip())):
        raise ValueError("write the number of GPUs, or nodes and GPUs on each as in 2x8")
    return f"{found[1] or 1}x{found[2]}"


class Sampling(Options):
    temperature: float = Field(1.0, ge=0)
    top_p: float = Field(1.0, gt=0, le=1)
    max_tokens: int = Field(512, ge=1)
    """The longest reply. One that reaches it is marked as cut."""
    max_prompt_tokens: int | None = Field(None, ge=1)
    """Longer prompts are counted and left out. By default, what the model can read."""
    prefill: str = ""
    """Text that every reply starts with. It is part of the prompt, and is not trained."""
    stop: Annotated[list[str], BeforeValidator(lambda text: [text] if isinstance(text, str) else text)] = []
    """A reply ends after any of these texts."""
    chat_template: dict[str, Any] = {}
    """Options for the model's chat template, such as enable_thinking."""
    concurrency: int = Field(64, ge=1)
    """Replies in progress at once."""


class Evaluation(Options):
    split: Split = "test"
    limit: int | None = Field(None, ge=0)
    """The most tasks of each environment. By default all, or 200 while training."""
    samples: int = Field(1, ge=1, le=10_000)
    """Replies for each task."""
    temperature: float | None = Field(None, ge=0)
    """By default, the sampling temperature."""
    every: int | None = Field(None, ge=1)
    """Training steps between evaluations. There is always one before and one after."""


class Optimizer(Options):
    lr: float = Field(1e-5, ge=0)
    """AdamW's peak rate."""
    warmup_steps: int = Field(0, ge=0)
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    betas: tuple[_Decay, _Decay] = (0.9, 0.999)
    weight_decay: float = Field(0.0, ge=0)
    max_grad_norm: float = Field(1.0, gt=0)


class WarmStart(Options):
    steps: int = Field(0, ge=0)
    """Supervised steps on reference replies, before RL."""
    batch_size: int = Field(8, ge=1)
    lr: float | None = Field(None, ge=0)
    """By default, the optimizer's."""


class Lora(Options):
    rank: int = Field(16, ge=1)
    alpha: int = Field(32, ge=1)
    targets: Words = []
    """Module names. By default, every linear layer but the head."""


class Recipe(Options):
    env: Any = None
    """An environment's name, a mapping of `name`, `weight` and its options, or a list of them."""
    model: str | None = None
    """A Hugging Face name, a model folder, a run folder, or the name that a server knows."""
    base_url: str | None = None
    """An OpenAI-compatible server to evaluate."""
    api_key_env: str = "OPENAI_API_KEY"
    """The environment variable that holds the server's key."""
    seed: int = 0
    sampling: Sampling = Field(default_factory=Sampling)
    eval: Evaluation = Field(default_factory=Evaluation)
    workers: int | None = Field(None, ge=1)
    """Scoring processes. By default one a core, up to 8."""
    max_failure_share: float = Field(0.1, ge=0, le=1)

    methods: dict[Any, dict[str, Any]] = {}
    """Names and their options. GRPO is always there, beneath the others."""
    steps: int = Field(100, ge=0)
    tasks_per_step: int = Field(8, ge=1)
    group_size: int = Field(8, ge=1)
    minibatches: int = Field(1, ge=1)
    """Optimizer steps for each pass over a batch."""
    epochs: int = Field(1, ge=1)
    """Passes over each batch."""
    refill: int = Field(0, ge=0)
    """How many more times a step may draw tasks to make up for groups that teach nothing."""
    loss_average: Literal["token", "episode"] = "token"
    """Whether every token of a minibatch counts alike, or every episode."""
    max_train_tasks: int = Field(200_000, ge=1)
    """Training reads at most this many tasks of each environment, and says so when there are more."""
    optimizer: Optimizer = Field(default_factory=Optimizer)
    warm_start: WarmStart = Field(default_factory=WarmStart)
    lora: Lora | None = None
    checkpoint_every: int | None = Field(None, ge=1)
    """Steps between checkpoints. By default, ten minutes' worth."""

    backend: str = "local"
    gpus: Annotated[str, AfterValidator(_layout)] | None = None
    """For verl: N, or NODESxN. By default, all that are not reserved."""
    reserve_gpus: int = Field(0, ge=0)
    """GPUs that training leaves to rewards and judges."""
    ray_address: str | None = None
    """For verl: the Ray cluster to join, as HOST:PORT or `auto`. By default, a private one is started."""
    verl: dict[str, Any] = {}
    """Settings for verl, by its own names."""
    device: str = "auto"
    """cpu, cuda or cuda:N. By default, CUDA where there is one."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Of the arithmetic; trained weights stay fp32. By default, bf16 on a GPU that has it."""
    threads: int | None = Field(None, ge=1)
    """CPU threads for the model. By default, one a core."""
    micro_batch_tokens: int = Field(2048, ge=1)
    """Tokens in one pass of the model. It bounds memory, and does not change the gradient."""
    gradient_checkpointing: bool = False
    share_prompts: bool = True
    """Compute a shared prefix once, where the architecture allows it."""
