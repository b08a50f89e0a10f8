"""Plays and scores an exported environment inside verl's own trainer, with rlhub's deadlines and statuses."""

import asyncio
import json
import os
from pathlib import Path
from typing import Any
from uuid import uuid4

import ray
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput
from verl.trainer.ppo.v1 import AgentLoopManagerTQ
from verl.utils.config import omega_conf_to_dataclass

from rlhub import Group, Message, RunError, Task, Turn
from rlhub.arena import Arena
from rlhub.errors import describe
from rlhub.failures import FailureWatch
from rlhub.hashing import seed_of
from rlhub.progress import say
from rlhub.recipes import build_environments, load_recipe

from ...backends.local.loading import chat_for
from ...backends.requests import Request
from ...backends.verl.sampling import completion_of, generate_arguments

_players: dict[str, "_Player"] = {}
_problems: list[str] = []


class Manager(AgentLoopManagerTQ):
    """verl drops a rollout that raises, and trains on. This ends the run at the next step."""

    def generate_sequences(self, prompts: Any) -> None:
        for problems in ray.get([worker.__ray_call__.remote(_report) for worker in self.agent_loop_workers]):
            if problems:
                raise RunError(problems[0])
        super().generate_sequences(prompts)


def _report(_: object) -> list[str]:
    return _problems


class Agent(AgentLoopBase):
    """verl makes one for each rollout. A rollout is one output for each turn, and none if its score failed."""

    def __init__(self, export: str, **options: Any) -> None:
        super().__init__(**options)
        self.export = export

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> list[AgentLoopOutput]:
        try:
            if self.export not in _players:
                _players[self.export] = _Player(self)
            return await _players[self.export].rollout(row["uid"], row["extra_info"]["task"], sampling_params)
        except Exception as error:
            _problems.append(describe(error))
            raise


class _Player:
    """One for each of verl's agent processes."""

    def __init__(self, agent: Agent) -> None:
        stored = json.loads(Path(agent.export).read_bytes())
        os.chdir(stored["cwd"])  # the recipe's paths are relative to it
        recipe = load_recipe(stored["recipe"])
        self.has_success = stored["success"]
        self.client, self.rollout_config = agent.server_manager, agent.rollout_config
        self.arena = Arena([env for env, _ in build_environments(recipe)], recipe.workers)
        self.watch = FailureWatch(self.arena, recipe.max_failure_share)
        recipe.sampling.max_prompt_tokens = self.rollout_config.prompt_length
        recipe.sampling.max_tokens = self.rollout_config.response_length
        model = omega_conf_to_dataclass(agent.config.actor_rollout_ref.model)
        self.chat = chat_for(model.hf_config, model.generation_config, agent.tokenizer, recipe.sampling)
        self.chat.context_size = self.rollout_config.max_model_len or self.chat.context_size
        self._forming: dict[str, tuple[list[int], asyncio.Future[list[list[AgentLoopOutput]]]]] = {}

    async def rollout(self, uid: str, task: str, sampling: dict[str, Any]) -> list[AgentLoopOutput]:
        """verl starts a prompt's rollouts together, in one process, so they can be played and scored as a group."""
        if uid not in self._forming:
            self._forming[uid] = [], asyncio.ensure_future(self._play(uid, Task(**json.loads(task)), sampling))
        members, outputs = self._forming[uid]
        members.append(place := len(members))
        return (await outputs)[place]

    async def _play(self, uid: str, task: Task, sampling: dict[str, Any]) -> list[list[AgentLoopOutput]]:
        size = len(self._forming.pop(uid)[0])
        if size not in (self.rollout_config.n, self.rollout_config.val_kwargs.n):
            raise RunError("verl split a prompt's rollouts, so they cannot be scored together; set trainer.use_v1=true")
        policy = _Policy(self, sampling)
        group = await self.arena.sample([task], policy, size, seed_of(uid))
        await self.watch.note(group)
        self.watch.check_recent()
        if group[0].too_long:
            say(f"warning: task {task.id} is left out, since its prompt is longer than data.max_prompt_length")
        return [*self._outputs(group[0], policy.fields), *[[]] * group[0].too_long]

    def _outputs(self, group: Group, fields: dict[str, Any]) -> list[list[AgentLoopOutput]]:
        rollouts = []
        for episode, score in zip(group.episodes, group.scores, strict=True):
            about = {"invalid": float(score.status == "invalid")}
            about |= {"success": float(bool(score.success))} if self.has_success else {}
            turns = [
                AgentLoopOutput(
                    prompt_ids=turn.context_ids,
                    response_ids=turn.reply_ids,
                    response_mask=[1] * len(turn.reply_ids or ()),
                    response_logprobs=turn.logprobs,
                    reward_score=score.value,
                    num_turns=2 * len(episode.turns),
                    metrics={},
                    extra_fields=fields | {"reward_extra_info": about},
                )
                for turn in episode.turns
            ]
            rollouts.append([] if score.status == "failed" else turns)
        return rollouts


class _Policy:
    def __init__(self, player: _Player, sampling: dict[str, Any]) -> None:
        self.client, self.chat = player.client, player.chat
        self.decoding = self.chat.decoding(sampling["temperature"], sampling["top_p"])
        self.top_k = sampling["top_k"]
        self.fields: dict[str, Any] = {}
        """What the server says of its weights' age, which verl needs back."""

    async def respond(self, context: list[Message], seed: int) -> Turn:
        chat, prefill = self.chat, self.chat.sampling.prefill
        prompt, reasoning_open = chat.prompt(context, prefill)
        request = Request(prompt, chat.room(prompt), seed)
        arguments = generate_arguments(uuid4().hex, request, self.decoding)
        arguments["sampling_params"]["top_k"] = self.top_k
        output = await self.client.generate(**arguments)
        self.fields = {name: value for name, value in output.extra_fields.items() if name.endswith("global_steps")}
        return chat.turn(
            context, prompt, reasoning_open, prefill, completion_of(output, request, self.decoding, chat.tokenizer)
        )
