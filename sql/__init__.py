"""The versioned SQL files. `loopx_sqlite.contract.queries` reads them."""
