"""NoKV in the table of providers. It serves the `store` commands, and no Goal."""

import os

from loopx_sqlite.contract.provider import Address, ServerProvider
from loopx_sqlite.contract.store import Store


class NoKVProvider(ServerProvider):
    name = "nokv"
    title = "NoKV"
    settings = "the LOOPX_NOKV_ variables"
    exists_when_empty = False
    goal_refusal = (
        "no Goal can be kept in NoKV, here or in LoopX. Its format holds every whole state in one "
        "value of at most 16 MiB, which is fewer than 2,048 commits of an 8 KiB state, and then "
        "even a release would fail. Nothing was written. Use postgresql to share a Goal between "
        "hosts. NoKV serves only the `store` commands."
    )

    def open(self, address: Address, *, existing_only: bool = False) -> Store:
        from loopx_sqlite.nokv.sdk import Settings
        from loopx_sqlite.nokv.store import NoKVStore

        settings = Settings(os.environ)
        return NoKVStore(
            settings.connect,
            address.goal_id,
            workbench=settings.workbench,
            tenant_id=address.tenant_id,
            identity=address.identity,
            existing_only=existing_only,
        )


PROVIDER = NoKVProvider()
