"""How this process gets its memory."""

import resource
from functools import cache

IS_LIMITED = any(
    resource.getrlimit(limit)[0] != resource.RLIM_INFINITY
    for limit in (resource.RLIMIT_AS, resource.RLIMIT_DATA)
)
"""As by `ulimit -v` or `ulimit -d`."""

_LARGE_BLOCK_BYTES = 4 << 20


@cache
def reuse_freed_blocks() -> None:
    """Spare each commit the page faults of getting back the memory that the last one freed.

    glibc returns freed memory to the kernel at once, until it has seen a large block freed. From
    then on it keeps up to twice that much for reuse: see "dynamic mmap threshold" in mallopt(3).
    """
    if not IS_LIMITED:
        bytes(_LARGE_BLOCK_BYTES)
