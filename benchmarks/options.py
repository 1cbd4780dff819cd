"""The options that growing a Goal and timing it have in common."""

from pathlib import Path

from benchmarks.bench import CACHE, FULL, SMOKE


def parse(parser):
    parser.add_argument(
        "--smoke",
        dest="scale",
        action="store_const",
        const=SMOKE,
        default=FULL,
        help="tiny workloads, to check the benchmark itself; the figures mean nothing",
    )
    parser.add_argument(
        "--aged",
        type=Path,
        metavar="DIRECTORY",
        help=f"where the grown Goals are kept; default: aged-full or aged-smoke in {CACHE}",
    )
    parser.add_argument(
        "--scratch",
        type=Path,
        default="/var/tmp",
        metavar="DIRECTORY",
        help="on the disk to be timed, never in memory; default: /var/tmp",
    )
    options = parser.parse_args()
    options.aged = (options.aged or CACHE / f"aged-{options.scale.name}").resolve()
    return options
