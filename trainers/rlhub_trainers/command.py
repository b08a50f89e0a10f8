"""The `rlhub train` command."""

from typing import Any, TextIO

import click

import rlhub_trainers
from rlhub.cli import display
from rlhub.cli.options import environment_options, json_option, model_option, out_option


@click.command()
@click.argument("env", metavar="ENV|RECIPE")
@model_option
@click.option("--method", "methods", multiple=True, metavar="NAME", help="A method on top of GRPO; may be repeated.")
@click.option("--backend", metavar="NAME", help="Where the model runs. Default: local.")
@click.option("--steps", type=int, metavar="N", help="RL steps.")
@out_option
@json_option
@environment_options
def train(results: TextIO, env: str, methods: tuple[str, ...], as_json: bool, **keys: Any) -> None:
    """Train a model on an environment or from a recipe.

    RECIPE is a YAML file, or one that a plugin ships, written ENV/NAME.
    """
    display.summary(rlhub_trainers.train(env, methods=list(methods) or None, **keys), results, as_json)
