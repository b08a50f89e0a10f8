"""The `rlhub` command. Its modules import the rest of rlhub only once a command runs."""

import sys

import click

from ..errors import RunError, UsageError, suggest
from ..progress import printable
from ..registry import registry
from .commands import BUILT_IN


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*BUILT_IN, *(name for name in registry().names("commands") if name not in BUILT_IN)]

    def get_command(self, ctx: click.Context, name: str) -> click.Command:
        if name in BUILT_IN:
            return BUILT_IN[name]
        if name not in (known := self.list_commands(ctx)):
            raise UsageError(f"there is no command {name!r}; {suggest(name, known)}")
        return registry().find("commands", name).load()

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = [(name, command.get_short_help_str(80)) for name, command in BUILT_IN.items()]
        for entry in registry().entries["commands"]:
            eager = isinstance(entry.provided, click.Command)
            rows.append((entry.name, entry.provided.get_short_help_str(80) if eager else entry.summary))
        with formatter.section("Commands"):
            formatter.write_dl(rows)


@click.group(cls=_Commands, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rlhub")
@click.pass_context
def _rlhub(context: click.Context) -> None:
    """Rewards and environments for LLM reinforcement learning."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def main() -> None:
    try:
        sys.exit(_rlhub.main(prog_name="rlhub", standalone_mode=False))
    except click.ClickException as error:
        _fail(2, f"{error.format_message()} See --help.")
    except UsageError as error:
        _fail(2, str(error))
    except RunError as error:
        _fail(1, str(error))
    except click.Abort:
        _fail(130, "interrupted")


def _fail(status: int, message: str) -> None:
    print(f"rlhub: {printable(message)}", file=sys.stderr)
    sys.exit(status)
