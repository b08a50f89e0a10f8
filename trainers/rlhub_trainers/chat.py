"""Between messages and token ids: the chat template, the prefill, and where a reply ends."""

import re
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from typing import Any

from rlhub import Message, Turn, UsageError
from rlhub.answers import opens_reasoning
from rlhub.errors import PromptTooLong, describe
from rlhub.settings import Sampling

from .backends.requests import Completion, Decoding, decode

_NEXT_SPEAKER = "\nUser:"
_NOW = re.compile(r"""strftime_now\((["'])(.*?)\1\)""")
_MARK = "\U0010fffd"  # a private-use character


class Chat:
    def __init__(self, tokenizer: Any, sampling: Sampling, end_ids: Sequence[int], context_size: int | None) -> None:
        self.tokenizer = tokenizer
        self.sampling = sampling
        self.context_size = context_size
        self.today = date.today().isoformat()
        """For templates that print the date. A resumed run keeps the one that it began with."""
        self.has_template = bool(tokenizer.chat_template)
        specials = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        self._specials = sorted(specials | set(tokenizer.all_special_tokens), key=lambda text: (-len(text), text))
        self._special = re.compile(f"({'|'.join(map(re.escape, self._specials)) or '(?!)'})")
        self._encode = lru_cache(256)(self._encode_prompt)  # a group's episodes share their first prompt
        self._check_template_options()
        self.end_of_turn = self._end_of_turn()
        self.end_ids = {end for end in (*end_ids, tokenizer.eos_token_id, self.end_of_turn) if end is not None}
        self._stop_texts = sampling.stop if self.has_template else [*sampling.stop, _NEXT_SPEAKER]

    def prompt(self, context: list[Message], prefill: str) -> tuple[tuple[int, ...], bool]:
        """The ids to sample under, and whether the template leaves reasoning open."""
        text = self._render(self._escaped(context), opening=True)
        if opens_reasoning(text) and re.match(r"\s*<\w+>", prefill):
            raise UsageError("this chat template opens reasoning; start sampling.prefill with </think>, or unset it")
        ids = self._encode(text + prefill)
        if len(ids) > (self.sampling.max_prompt_tokens or len(ids)) or self.room(ids) < 1:
            raise PromptTooLong
        return ids, opens_reasoning(text)

    def room(self, prompt: Sequence[int]) -> int:
        """How many tokens a reply may have."""
        left = self.context_size - len(prompt) if self.context_size else self.sampling.max_tokens
        return min(left, self.sampling.max_tokens)

    def decoding(self, temperature: float, top_p: float) -> Decoding:
        return Decoding(temperature, top_p, frozenset(self.end_ids), tuple(self._stop_texts))

    def turn(
        self, context: list[Message], prompt: Sequence[int], reasoning_open: bool, prefill: str, sampled: Completion
    ) -> Turn:
        said = sampled.ids[:-1] if sampled.ids[-1] in self.end_ids else sampled.ids
        # Decoded alone, a reply's first token would lose its leading space with some tokenizers.
        lead = list(prompt[-4:]) if prefill else []
        text = decode(self.tokenizer, [*lead, *said])[len(decode(self.tokenizer, lead)) :]
        if not self.has_template:
            text = text.partition(_NEXT_SPEAKER)[0]
        return Turn(
            context,
            prefill + text,
            sampled.finish,
            reasoning_open,
            prompt,
            sampled.ids,
            sampled.logprobs,
            sampled.entropy,
        )

    def example(self, context: list[Message], reply: str) -> tuple[tuple[int, ...], list[int]]:
        """Context and target ids that teach this reply, and the end of the turn."""
        prefill = self.sampling.prefill if reply.startswith(self.sampling.prefill) else ""
        prompt, reasoning_open = self.prompt(context, prefill)
        if reasoning_open and not prefill and "</think>" not in reply:
            reply = f"</think>\n{reply}"
        rest = self._escaped(reply.removeprefix(prefill))
        together = self._encode_prompt(self._render(self._escaped(context), opening=True) + prefill + rest)
        # Tokenised after its prompt, a reply gains no stray leading space; but the two may merge at the seam.
        targets = list(together[len(prompt) :]) if together[: len(prompt)] == prompt else self._ids(rest)
        targets += [] if self.end_of_turn is None else [self.end_of_turn]
        if self.context_size and len(prompt) + len(targets) > self.context_size:
            raise PromptTooLong
        return prompt, targets

    def _render(self, messages: list[Message], *, opening: bool) -> str:
        if not self.has_template:
            said = [f"{message['role'].capitalize()}: {message['content'].strip()}" for message in messages]
            return "\n\n".join([*said, "Assistant:"]) + (" " if self.sampling.prefill else "")
        today = date.fromisoformat(self.today)
        template = _NOW.sub(lambda call: repr(today.strftime(call[2])), self.tokenizer.get_chat_template())
        options = {"chat_template": template, **self.sampling.chat_template}
        try:
            return self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=opening, **options
            )
        except Exception as error:
            if [message["role"] for message in messages[:2]] == ["system", "user"]:  # some have no system role
                system, user, *rest = messages
                return self._render(
                    [user | {"content": f"{system['content']}\n\n{user['content']}"}, *rest], opening=opening
                )
            roles = ", ".join(message["role"] for message in messages)
            raise UsageError(
                f"the model's chat template refuses the roles {roles} ({describe(error)}); change the prompt or model"
            ) from error

    def _escaped(self, value: Any) -> Any:
        """Hides special tokens' spellings in someone's text, which could otherwise forge a turn."""
        if isinstance(value, dict):
            return {key: self._escaped(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._escaped(item) for item in value]
        if not isinstance(value, str):
            return value
        text = value.encode(errors="replace").decode().replace(_MARK, _MARK * 2)
        return self._special.sub(lambda found: f"{_MARK}{self._specials.index(found[0])}{_MARK}", text)

    def _encode_prompt(self, text: str) -> tuple[int, ...]:
        start = self.tokenizer.encode("a")[:1] if not self.has_template else []
        return (*(token for token in start if token == self.tokenizer.bos_token_id), *self._ids(text))

    def _ids(self, text: str) -> list[int]:
        if _MARK not in text:
            return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        ids = []
        for number, piece in enumerate(self._special.split(text)):
            piece = re.sub(rf"{_MARK}(\d*){_MARK}", lambda m: self._specials[int(m[1])] if m[1] else _MARK, piece)
            ids += self.tokenizer.encode(
                piece, add_special_tokens=False, split_special_tokens=number % 2 == 0, verbose=False
            )
        return ids

    def _end_of_turn(self) -> int | None:
        """The special token that the template puts after a reply. It is not always the tokenizer's end of text."""
        if self.has_template:
            exchange = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _MARK}]
            if found := self._special.match(self._render(exchange, opening=False).partition(_MARK)[2].lstrip()):
                return self.tokenizer.convert_tokens_to_ids(found[0])
        return self.tokenizer.eos_token_id

    def _check_template_options(self) -> None:
        """Templates ignore what they do not know, so a misspelt option would do nothing in silence."""
        for option in self.sampling.chat_template:
            if not re.search(rf"\b{re.escape(option)}\b", str(self.tokenizer.chat_template or "")):
                raise UsageError(f"the model's chat template has no option {option!r}; remove or respell it")
