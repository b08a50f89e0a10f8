"""The one parser that finds the answer in a reply. Every pattern here takes linear time."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass

from .errors import Invalid
from .types import Turn

MAX_ANSWER_CHARACTERS = 200_000

_REASONING_TAG = re.compile(r"<\s*+(/?)\s*+(think|reason)(?:ing)?\s*+>", re.IGNORECASE)
_ALIASES = {"py": "python", "python3": "python", "js": "javascript", "ts": "typescript", "sh": "bash", "c++": "cpp"}
_FENCE = re.compile(r"^([ \t]*+)(`{3,}+)([^`\n]*+)$", re.MULTILINE)


def opens_reasoning(text: str) -> bool:
    """Whether a prompt ends in a tag that opens reasoning."""
    end = text.rstrip()[-40:]
    return any(
        not tag[1] and tag[2].lower() == "think" and tag.end() == len(end) for tag in _REASONING_TAG.finditer(end)
    )


def after_reasoning(turn: Turn, answer_start: re.Pattern[str] | None) -> str:
    """The reply without its reasoning. Once an answer has begun, what looks like a reasoning tag is only text."""
    tags = list(_REASONING_TAG.finditer(turn.reply))
    first_think = next((tag for tag in tags if tag[2].lower() == "think"), None)
    # A first tag that closes means that the template opened it.
    inside = "think" if turn.reasoning_open or (first_think and first_think[1]) else None
    kept = []
    start = 0
    for tag in tags:
        if inside:
            if tag[1] and tag[2].lower() == inside:
                inside, start = None, tag.end()
        elif not tag[1]:
            if answer_start and answer_start.search(turn.reply, start, tag.start()):
                break
            kept.append(turn.reply[start : tag.start()])
            inside = tag[2].lower()
    if inside:
        raise Invalid("the reasoning is never closed")
    return "".join([*kept, turn.reply[start:]])


class AnswerFormat(ABC):
    @property
    def marker(self) -> re.Pattern[str] | None:
        """What begins or ends an answer."""
        return None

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
        answers = set(self.candidates(after_reasoning(turn, self.marker), cut))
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
    def marker(self) -> re.Pattern[str]:
        return re.compile(rf"<\s*+(/?)\s*+{re.escape(self.tag)}\s*+>", re.IGNORECASE)

    @property
    def instruction(self) -> str:
        return f"Put your final answer between <{self.tag}> and </{self.tag}>."

    def wrap(self, answer: str) -> str:
        return f"<{self.tag}>{answer}</{self.tag}>"

    def candidates(self, text: str, cut: bool) -> list[str]:
        answers = []
        start = None
        for tag in self.marker.finditer(text):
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
    def marker(self) -> re.Pattern[str]:
        return _FENCE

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
        ours, theirs = self.language.lower(), label.split()[0]
        return _ALIASES.get(ours, ours) == _ALIASES.get(theirs, theirs)


@dataclass(frozen=True)
class FreeText(AnswerFormat):
    @property
    def instruction(self) -> str:
        return ""

    def wrap(self, answer: str) -> str:
        return answer

    def candidates(self, text: str, cut: bool) -> list[str]:
        return [] if cut else [text.strip()]
