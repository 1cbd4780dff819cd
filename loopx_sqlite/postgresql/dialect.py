"""PostgreSQL's SQL. Reading it needs no driver."""

from loopx_sqlite.contract.dialect import Dialect
from loopx_sqlite.contract.queries import POSTGRESQL

DIALECT = Dialect(
    "PostgreSQL",
    POSTGRESQL,
    prefix="postgresql/",
    sqlglot_name="postgres",
    blob_format=r"'\x{}'",
    text_format="convert_from({}, 'UTF8')",
    client="psql",
)
