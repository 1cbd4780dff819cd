"""Finding every fault of a SQLite store, and mending those that can be.

`examination` leads. It has `survey` and `metadata` settle whose store this is and where its history
ends, proves each window, and has `diagnosis` name the damaged cells of one that fails. All read
through `raw_store`, which turns to `leaf_pages` for a row that no search reaches, and try rows out
in `scratch`. They yield `findings`, which `verdict` sums up, `evidence` shows and `mending`
applies. What cannot be mended goes to `losses`. If SQLite cannot even begin, `first_page` comes
before all.
"""

from loopx_sqlite.sqlite.audit.examination import audit

__all__ = ["audit"]
