"""The one parser that finds the answer in a reply. Every pattern here takes linear time."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass

from .errors import Invalid
from .types import Turn

MAX_ANSWER_CHARACTERS = 200_000

_REASONING = "think|thinking|reason|reasoning"
_REASONING_TAG = re.compile(rf"<\s*+(/?)\s*+(?:{_REASONING})\s*+>", re.IGNORECASE)
_FENCE = re.compile(r"^([ \t]*+)(`{3,}+)([^`\n]*+)$", re.MULTILINE)


def opens_reasoning(text: str) -> bool:
    """Whether a prompt ends in a tag that opens reasoning."""
    end = text.rstrip()[-40:]
    return any(not tag[1] and tag.end() == len(end) for tag in _REASONING_TAG.finditer(end))


def after_reasoning(turn: Turn) -> str:
    """The reply without its reasoning."""
    inside = turn.reasoning_open
    kept = []
    start = 0
    for number, tag in enumerate(_REASONING_TAG.finditer(turn.reply)):
        if not tag[1]:
            if not inside:
                kept.append(turn.reply[start : tag.start()])
            inside = True
        elif inside or number == 0:  # a first tag that closes means that the template opened it
            inside, start = False, tag.end()
    if inside:
        raise Invalid("the reasoning is never closed")
    return "".join([*kept, turn.reply[start:]])


class AnswerFormat(ABC):
    @property
    @abstractmethod
    def instruction(self) -> str:
        """Tells the policy how to answer."""

    @abstractmethod
    def wrap(self, answer: str) -> str:
        """A reply that gives this answer."""

    @abstractmethod
    def candidates(self, text: str, cut: bool) -> list[str]:
        """Every answer in the text."""

    def parse(self, turn: Turn) -> str:
        """The turn's one answer. Raises `Invalid`, with the reason, if there is not exactly one."""
        cut = turn.finish == "length"
        answers = set(self.candidates(after_reasoning(turn), cut))
        if len(answers) > 1:
            raise Invalid("the reply gives several different answers")
        if not answers:
            raise Invalid("the reply was cut at the token limit before its answer" if cut else "no answer was found")
        answer = answers.pop()
        if not answer.strip():
            raise Invalid("the answer is empty")
        if len(answer) > MAX_ANSWER_CHARACTERS:
            raise Invalid(f"the answer is longer than {MAX_ANSWER_CHARACTERS:,} characters")
        return answer


@dataclass(frozen=True)
class Tagged(AnswerFormat):
    tag: str = "answer"

    @property
    def instruction(self) -> str:
        return f"Put your final answer between <{self.tag}> and </{self.tag}>."

    def wrap(self, answer: str) -> str:
        return f"<{self.tag}>{answer}</{self.tag}>"

    def candidates(self, text: str, cut: bool) -> list[str]:
        answers = []
        start = None
        for tag in re.finditer(rf"<\s*+(/?)\s*+{re.escape(self.tag)}\s*+>", text, re.IGNORECASE):
            if not tag[1]:
                start = tag.end()
            elif start is not None:
                answers.append(text[start : tag.start()].strip())
                start = None
        return answers


@dataclass(frozen=True)
class Fenced(AnswerFormat):
    language: str = "python"

    @property
    def instruction(self) -> str:
        return f"Put your final answer in one fenced {self.language} code block."

    def wrap(self, answer: str) -> str:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", answer))])
        return f"{fence}{self.language}\n{answer}\n{fence}"

    def candidates(self, text: str, cut: bool) -> list[str]:
        blocks: list[tuple[str, str]] = []
        opening = None
        for fence in _FENCE.finditer(text):
            if opening is None:
                opening = fence
            elif len(fence[2]) >= len(opening[2]) and not fence[3].strip():
                lines = text[opening.end() : fence.start()].strip("\r\n").split("\n")
                blocks.append((opening[3].strip().lower(), "\n".join(x.removeprefix(opening[1]) for x in lines)))
                opening = None
        # Beside a block in the language, one without a label shows output or a command.
        named = [code for label, code in blocks if label and self._is_language(label)]
        return named or [code for label, code in blocks if not label]

    def _is_language(self, label: str) -> bool:
        return label.startswith(self.language) or (len(label) > 1 and self.language.startswith(label))


@dataclass(frozen=True)
class FreeText(AnswerFormat):
    @property
    def instruction(self) -> str:
        return ""

    def wrap(self, answer: str) -> str:
        return answer

    def candidates(self, text: str, cut: bool) -> list[str]:
        return [] if cut else [text.strip()]
