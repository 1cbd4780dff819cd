"""SQLite's SQL."""

from loopx_sqlite.contract.dialect import Dialect
from loopx_sqlite.contract.queries import SQLITE

DIALECT = Dialect(
    "SQLite",
    SQLITE,
    prefix="",
    sqlglot_name="sqlite",
    blob_format="x'{}'",
    text_format="CAST({} AS TEXT)",
)
