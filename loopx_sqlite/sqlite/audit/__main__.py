"""The second process of a long audit. See `windows`."""

import sys

from loopx_sqlite.sqlite.audit.windows import vouch

vouch(sys.argv[1], int(sys.argv[2]))
