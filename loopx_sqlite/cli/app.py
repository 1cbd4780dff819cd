"""The command tree. A command's module is imported only when that command is used."""

from importlib import import_module
from typing import Any

import click

from loopx_sqlite.cli.base import Settings, format_option


class LazyGroup(click.Group):
    """`modules` maps each subcommand to the module that holds it, or a function that builds it.

    The attribute is the subcommand's name plus `_command`: `add-agent` is `add_agent_command`.
    """

    def __init__(self, *args: Any, modules: dict[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._modules = modules

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *self._modules]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._modules:
            return self.commands.get(cmd_name)
        module = import_module(f"loopx_sqlite.cli.{self._modules[cmd_name]}")
        found = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        command: click.Command = found if isinstance(found, click.Command) else found()
        return command


class _Subcommands(LazyGroup):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """As in LoopX, the subcommand may come after its own options."""
        if args and args[0].startswith("-") and args[0] not in ctx.help_option_names:
            for index, word in enumerate(args[1:], 1):
                command = self.get_command(ctx, word)
                if command and not _takes_a_value(command, args[index - 1]):
                    return super().parse_args(ctx, [word, *args[:index], *args[index + 1 :]])
        return super().parse_args(ctx, args)


def _takes_a_value(command: click.Command, flag: str) -> bool:
    options = (option for option in command.params if isinstance(option, click.Option))
    return any(flag in option.opts and not option.is_flag for option in options)


def _group(name: str, summary: str, example: str, by_module: dict[str, str]) -> LazyGroup:
    modules = {
        command: module for module, commands in by_module.items() for command in commands.split()
    }
    description = f"{summary}\n\n\b\nExample:\n  loopx-sqlite {name} {example}"
    return _Subcommands(name, help=description, modules=modules)


_GROUPS = [
    _group(
        "task-lease",
        "Hold, renew and hand over leases on Todos.",
        "inspect --goal-id example-goal --todo-id todo_work",
        {
            "lease_actions": "inspect acquire renew transfer release revoke",
            "lease_run": "run",
            "lease_tables": "list history",
        },
    ),
    _group(
        "goal",
        "Create, show, promote and move Goals.",
        "init --goal-id example-goal --agent agent-a",
        {
            "goal": "init list show configure add-agent remove-agent",
            "goal_health": "health",
            "goal_promote": "promote",
            "goal_move": "move",
        },
    ),
    _group(
        "todo",
        "Add, list, change and finish a Goal's Todos.",
        'add --goal-id example-goal --text "Do the work"',
        {
            "todo_edits": "add import update cancel reopen prune",
            "todo_tables": "list show",
            "todo_endings": "complete fail",
        },
    ),
    _group(
        "store",
        "Call a store directly, with JSON in and out.",
        "head --provider sqlite --directory stores --goal-id example-goal",
        {"store": "commit head receipt scan identity"},
    ),
    _group(
        "db",
        "Read, verify, back up and mend a store.",
        "verify --goal-id example-goal",
        {
            "db.verify": "verify repair drill",
            "db.history": "log show diff stats",
            "db.sql": "sql query shell",
            "db.trace": "trace",
            "db.backup": "backup restore",
            "db.report": "report",
        },
    ),
]


@click.group(
    cls=LazyGroup,
    modules={"mcp": "mcp"},
    commands=_GROUPS,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option(
    "--registry",
    type=click.Path(),
    help="The registry of Goals.  [default: $LOOPX_REGISTRY, else the project's]",
)
@click.option(
    "--runtime-root",
    type=click.Path(),
    help="Where stores live.  [default: the registry's common_runtime_root]",
)
@format_option
@click.version_option(package_name="loopx-sqlite")
@click.pass_context
def cli(context: click.Context, registry: str | None, runtime_root: str | None) -> None:
    """Task leases for LoopX Goals, in a store that proves its history.

    \b
    Example:
      loopx-sqlite task-lease inspect --goal-id example-goal --todo-id todo_work
    """
    settings = context.ensure_object(Settings)
    settings.registry, settings.runtime_root = registry, runtime_root
