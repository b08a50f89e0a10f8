"""The commands `rlhub train` and `rlhub export`."""

import json
import shlex
from typing import Any, TextIO

import click

import rlhub_trainers
from rlhub import RunError
from rlhub.cli import display
from rlhub.cli.options import environment_options, json_option, model_option, out_option


@click.command()
@click.argument("env", metavar="ENV|RECIPE")
@model_option
@click.option("--method", "methods", multiple=True, metavar="NAME", help="A method on top of GRPO; may be repeated.")
@click.option("--backend", metavar="NAME", help="Where the model runs: local (the default) or verl.")
@click.option("--steps", type=int, metavar="N", help="RL steps.")
@click.option("--check", is_flag=True, help="Only test the recipe on this hardware, in two steps.")
@out_option
@json_option
@environment_options
def train(results: TextIO, env: str, methods: tuple[str, ...], check: bool, as_json: bool, **keys: Any) -> None:
    """Train a model on an environment or from a recipe.

    RECIPE is a YAML file, or one that a plugin ships, written ENV/NAME.
    """
    keys["methods"] = list(methods) or None
    if not check:
        display.summary(rlhub_trainers.train(env, **keys), results, as_json)
        return
    findings = rlhub_trainers.check(env, **keys)
    table = display.table([list(finding.values()) for finding in findings])
    print(json.dumps({"checks": findings}, indent=2) if as_json else table, file=results)
    if failed := [finding["check"] for finding in findings if finding["status"] == "failed"]:
        raise RunError(f"these checks failed: {', '.join(failed)}")


@click.command()
@click.argument("trainer", type=click.Choice(["verl"]))
@click.argument("env", metavar="ENV|RECIPE")
@model_option
@click.option("--steps", type=int, metavar="N", help="RL steps.")
@click.option("--out", metavar="DIR", help="A new folder. Default: in runs/.")
@json_option
@environment_options
def export(results: TextIO, trainer: str, env: str, as_json: bool, **keys: Any) -> None:
    """Write data and settings for verl's own trainer."""
    written = rlhub_trainers.export_verl(env, **keys)
    text = (
        f"{written['tasks']['train']} train and {written['tasks']['test']} test tasks, set up for {written['device']}. "
        f"To train:\nsh {shlex.quote(written['folder'] + '/train.sh')}"
    )
    print(json.dumps(written, indent=2) if as_json else text, file=results)
