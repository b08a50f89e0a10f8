"""The core's commands: thin layers over the public functions."""

import json
from typing import Any, TextIO

import click

import rlhub

from . import display
from .options import environment_options, json_option, limit_option, model_option, out_option, split_option


@click.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List environments, rewards, methods, and the plugins on offer."""
    listing = rlhub.listing()
    click.echo(json.dumps(listing, indent=2) if as_json else display.listing(listing))
    display.warn_about_plugins(listing)


@click.command()
@click.argument("name")
@json_option
@environment_options
def show(results: TextIO, name: str, as_json: bool, **keys: Any) -> None:
    """Describe an environment, a reward or a method."""
    found = rlhub.show(name, **keys)
    text = json.dumps(found, indent=2, default=str) if as_json else "\n\n".join(map(display.description, found))
    print(text, file=results)


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@click.option("--from", "source", metavar="DIR", help="A checkout or a folder of wheels. Default: rlhub's own source.")
def install(names: tuple[str, ...], source: str | None) -> None:
    """Install plugins from where rlhub itself came from."""
    rlhub.install(*names, source=source)


@click.command()
@click.argument("env")
@split_option
@limit_option
@environment_options
def tasks(results: TextIO, env: str, split: Any, **keys: Any) -> None:
    """Print an environment's tasks as JSON Lines."""
    from ..api import task_record
    from ..runs import to_json

    for task in rlhub.tasks(env, split or "all", **keys):
        print(to_json(task_record(task)), file=results)


@click.command()
@click.argument("env")
@click.argument("replies", metavar="REPLIES.jsonl")
@split_option
@environment_options
def score(results: TextIO, env: str, replies: str, split: Any, **keys: Any) -> None:
    """Score groups of replies.

    Each line of REPLIES.jsonl is {"task": ID, "replies": [TEXT, ...]}; several turns are a list of texts.
    """
    from ..runs import to_json

    def write(group: rlhub.Group) -> None:
        print(to_json({"task": group.task.id, "scores": [vars(score) for score in group.scores]}), file=results)

    rlhub.score(env, replies, split or "all", each=write, **keys)


@click.command("eval")
@click.argument("env", metavar="ENV|RECIPE")
@model_option
@click.option("--base-url", metavar="URL", help="An OpenAI-compatible server. Without it, the model runs here.")
@click.option("--samples", type=int, metavar="K", help="Replies for each task.")
@split_option
@limit_option
@out_option
@json_option
@environment_options
def eval_(results: TextIO, env: str, as_json: bool, **keys: Any) -> None:
    """Evaluate a model beside the trivial baselines."""
    display.summary(rlhub.evaluate(env, **keys), results, as_json)


BUILT_IN = {str(command.name): command for command in (list_, show, install, tasks, score, eval_)}
