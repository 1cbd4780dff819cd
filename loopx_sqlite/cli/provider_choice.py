"""The type of an option that names a Goal's provider."""

from typing import Any

import click

from loopx_sqlite import providers


class GoalProviderChoice(click.Choice):  # type: ignore[type-arg]
    """Lets through a provider that no Goal may select, so that it is refused in its own words."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value in providers.NAMES and providers.get(value).goal_refusal:
            return value
        return super().convert(value, param, ctx)
