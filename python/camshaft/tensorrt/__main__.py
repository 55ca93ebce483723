"""Runs a Python program with `import tensorrt` giving camshaft's module."""

import os
import runpy
import shutil
import sys
from pathlib import Path

from . import install

_USAGE = """usage: python -m camshaft.tensorrt SCRIPT|COMMAND [ARGUMENT ...]
       python -m camshaft.tensorrt -m MODULE [ARGUMENT ...]
       python -m camshaft.tensorrt --path      prints a folder that does the same when it is on PYTHONPATH"""
_REDIRECT = Path(__file__).parent.parent / "_redirect"


def _main(arguments: list[str]) -> int:
    if arguments == ["--path"]:
        print(_REDIRECT)
        return 0
    if arguments in (["-h"], ["--help"]):
        print(_USAGE)
        return 0
    is_module = len(arguments) > 1 and arguments[0] == "-m"
    if not is_module and (not arguments or arguments[0].startswith("-")):
        print(_USAGE, file=sys.stderr)
        return 2

    install()
    # For the Python processes that the program starts.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_REDIRECT), os.environ.get("PYTHONPATH")]))
    if is_module:
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        return 0
    script = arguments[0] if os.path.isfile(arguments[0]) else shutil.which(arguments[0])
    if script is None:
        print(f"'{arguments[0]}' is neither a file nor a command on PATH", file=sys.stderr)
        return 2
    sys.argv = [script, *arguments[1:]]
    sys.path.insert(0, os.path.dirname(os.path.abspath(script)))
    runpy.run_path(script, run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
