"""The base class of every environment."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, ClassVar, Protocol

from pydantic import BeforeValidator, Field, PrivateAttr

from .answers import AnswerFormat, Tagged
from .conversion import as_text
from .errors import Invalid, UsageError
from .hashing import digest
from .options import Options
from .splits import distinct, select
from .types import Episode, Group, Message, Score, Split, Task, Turn

Baseline = Callable[[Episode], Sequence[str]]
"""A trivial policy: the equally likely replies that it would give next in an episode."""

Next = str | list[Message] | None
Measures = Mapping[str, float | tuple[float, float]]


class TaskStream(Protocol):
    """Training tasks that depend on how the policy plays.

    Both methods run in a worker, under the deadline. `state` starts empty and is checkpointed.
    """

    def draw(self, state: dict[str, Any], count: int) -> tuple[dict[str, Any], list[Task]]:
        """The new state and the next tasks."""

    def advance(self, state: dict[str, Any], group: Group) -> dict[str, Any]:
        """The state after the policy's unaided replies to one drawn task."""


class Environment(Options):
    """Subclass this with `load` and a `score` method. Annotated attributes become options."""

    answer: ClassVar[AnswerFormat] = Tagged()

    data: Annotated[str | None, BeforeValidator(lambda path: str(path) if isinstance(path, Path) else path)] = None
    """A file, a folder or a Hugging Face data set."""
    reward: Any = None
    """Replaces the environment's reward: a name, FILE.py:FUNCTION, or a list of them to sum."""
    timeout: float = Field(60.0, gt=0, le=86_400)
    """Seconds that one call of the reward, or one step, may take."""
    test_share: float = Field(0.1, ge=0, le=1)
    """The share of tasks held out, where the data does not name a split."""
    max_turns: int = Field(100, ge=1)
    """An episode ends after this many replies."""

    _name: str = PrivateAttr("")

    @property
    def name(self) -> str:
        return self._name or type(self).__name__.lower()

    def load(self) -> Iterable[Task]:
        """Every task, always in the same order."""
        raise UsageError(f"{type(self).__name__} has no tasks; give it a `load` method")

    def default_reward(self) -> Any:
        """The reward used unless the user names another. By default, the `score` method."""
        if not hasattr(self, "score"):
            raise UsageError(f"{self.name} has no reward of its own; pass --reward")
        return self.score

    def step(self, episode: Episode) -> Next | Awaitable[Next]:
        """After each reply: the next user message, the whole next context, or None to end the episode."""
        return None

    def parse(self, turn: Turn, task: Task) -> Any:
        """The `parsed` that rewards receive. Raises `rlhub.Invalid`. It runs without a deadline, so keep it quick."""
        return self.answer_format().parse(turn)

    def reference(self, task: Task) -> str | list[str] | None:
        """A good reply, or one for each turn."""
        answer = task.data.get("answer")
        if answer is None or answer == "":
            return None
        return self.answer_format().wrap(as_text(answer))

    def baselines(self) -> Mapping[str, Baseline]:
        """The trivial policies that results are shown beside. By default, a reference with the commonest answer."""
        examples = list(islice(self.tasks("train"), 1000)) or islice(self.tasks(), 1000)
        references = [(task, reply) for task in examples if isinstance(reply := self.reference(task), str)]
        answers = [self._answer_in(task, reply) for task, reply in references]
        reply = self.answer_format().wrap("0")
        if answers:
            reply = references[answers.index(Counter(answers).most_common(1)[0][0])][1]
        return {"constant": lambda episode: [reply]}

    def measure(self, episode: Episode, score: Score) -> Measures:
        """Figures to average over episodes. A pair is a total and the count to divide it by."""
        return {}

    def stream(self) -> TaskStream | None:
        """Replaces the train split as the source of training tasks."""
        return None

    def split_key(self, task: Task) -> Any:
        """Tasks with equal keys land in the same split. By default, what the user says in them."""
        instruction = self.answer_format().instruction
        said = [str(message["content"]) for message in task.messages if message["role"] != "system"]
        return [" ".join(text.removesuffix(instruction).split()) for text in said]

    def lock(self) -> Mapping[str, str]:
        """What else scores depend on, such as an engine's version. A run resumes only while it is unchanged."""
        return {}

    def answer_format(self) -> AnswerFormat:
        return self.answer

    def task(self, prompt: str | list[Message], /, id: object = None, **data: Any) -> Task:
        """A task that tells the policy how to answer. Without an `id`, it gets one from its content."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        identity = digest(messages, data) if id is None or id == "" else str(id)
        if instruction := self.answer_format().instruction:
            messages[-1] = {**messages[-1], "content": f"{messages[-1]['content']}\n\n{instruction}"}
        return Task(identity, messages, data)

    def tasks(self, split: Split = "all") -> Iterator[Task]:
        if split not in ("train", "test", "all"):
            raise UsageError(f"there is no split {split!r}; choose train, test or all")
        chosen = select(distinct(self.load()), split, self.test_share, self.split_key)
        name = self.name
        return (replace(task, env=name) for task in chosen)

    @property
    def single_turn(self) -> bool:
        return type(self).step is Environment.step

    def _answer_in(self, task: Task, reference: str) -> str:
        if task.data.get("answer") not in (None, ""):
            return as_text(task.data["answer"])
        try:
            return self.answer_format().parse(Turn([], reference))
        except Invalid:
            return reference
