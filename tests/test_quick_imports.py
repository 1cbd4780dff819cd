"""The stand-ins that the command's libraries get behave as the real modules do."""

import subprocess
import sys

PROGRAM = r"""
import sys
from loopx_sqlite.cli.quick_imports import load_libraries

load_libraries()
assert not {"inspect", "gettext", "platform"} & sys.modules.keys()

import click, dataclasses, datetime, orjson, pickle, uuid

texts = ["plain", "", " indented", "tab\tbed", "two\n    lines\n", "trailing ", "\u3000wide"]
helps = [click.Option(["--x"], help=text).help for text in texts]

@dataclasses.dataclass
class Point:
    x: int

import gettext, inspect, platform

assert helps == [inspect.cleandoc(text) for text in texts], helps
assert Point.__doc__ == "Point(x: int)"
assert orjson.dumps(Point(1)) == b'{"x":1}'
noon = datetime.datetime.strptime("2030-01-01 12 Z", "%Y-%m-%d %H %z")
assert pickle.loads(pickle.dumps(noon)) == datetime.datetime(2030, 1, 1, 12, tzinfo=datetime.UTC)
assert all(module.__spec__ for module in (gettext, inspect, platform))
assert getattr(uuid, "platform", platform).system() == platform.system()
for count in range(3):
    assert click.core.ngettext("one", "many", count) == gettext.ngettext("one", "many", count)
"""


def test_stand_ins_answer_as_the_real_modules_and_then_give_way_to_them():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stderr == ""
    assert done.returncode == 0
