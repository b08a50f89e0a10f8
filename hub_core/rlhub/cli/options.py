"""The options that every command which takes ENV shares. Plugins' commands can use them too."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import wraps
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
model_option = click.option("--model", metavar="NAME", help="A Hugging Face name, a model folder or a run folder.")
out_option = click.option("--out", metavar="DIR", help="The run folder; repeat it to resume. Default: new, in runs/.")
split_option = click.option("--split", type=click.Choice(["train", "test", "all"]), help="Which tasks.")
limit_option = click.option("--limit", type=click.IntRange(0), metavar="N", help="Take the first N tasks.")


def environment_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --data, --reward, --timeout and --set. They arrive as the keyword arguments of the Python functions.

    The command prints results to its first argument: what a user's code prints goes to standard error.
    """

    @click.option("--data", metavar="PATH", help="A file, a folder or a Hugging Face data set.")
    @click.option("--reward", multiple=True, metavar="NAME|FILE.py:FUNCTION", help="The reward; several are summed.")
    @click.option("--timeout", type=float, metavar="SECONDS", help="The deadline of one reward call.")
    @click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Set any recipe key, dotted.")
    @wraps(command)
    def with_options(reward: tuple[str, ...], settings: tuple[str, ...], **others: Any) -> None:
        from ..recipes import parse_override

        results = sys.stdout
        with redirect_stdout(sys.stderr):
            command(results, reward=list(reward) or None, overrides=dict(map(parse_override, settings)), **others)

    return with_options
