"""What the user docs show, as lines of `NAME` or `NAME | DETAIL`. Run it at a release to update shown/."""

import ctypes
import enum
import http.client
import importlib
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from declarations import declarations

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CAMSHAFT_BUILD_DIR", ROOT / "build"))
LISTS = Path(__file__).parent / "shown"
MODEL = ROOT / "tests/plan/data/format_1/model.onnx"
COMMAND = BUILD / "bin/camshaft"
sys.path.insert(0, str(BUILD / "python"))


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout


def exported(library):
    """Each symbol that the library defines, with its version."""
    rows = map(str.split, output("nm", "-D", "--defined-only", "--with-symbol-versions", library).splitlines())
    return [name for _, kind, name in rows if kind != "A"]


def c_interface():
    """With types, numbers and symbol versions, since it is a binary interface."""
    headers = sorted((ROOT / "include/camshaft").glob("*.h"))
    yield from map(" | ".join, declarations(headers, ROOT / "include").items())
    library = BUILD / "lib/libcamshaft.so"
    yield re.search(r"soname: \[(.*)\]", output("readelf", "-d", library))[1]
    yield from (symbol.replace("@@", " | symbol version ") for symbol in exported(library))


def option_keys():
    """The library lists its keys when it refuses one."""
    library, options = ctypes.CDLL(BUILD / "lib/libcamshaft.so"), ctypes.c_void_p()
    library.camshaft_last_error.restype = ctypes.c_char_p
    library.camshaft_options_create(ctypes.byref(options))
    for setter, texts in (("camshaft_options_set", 2), ("camshaft_options_set_entry", 3)):
        library[setter](options, *[b""] * texts)
        keys = library.camshaft_last_error().decode().partition("s are ")[2]
        yield from (f"{setter}({key})" for key in re.split(", | and ", keys))
    library.camshaft_options_destroy(options)


def cpp_names():
    return declarations(sorted((ROOT / "include/camshaft").glob("*.hpp")), ROOT / "include")


def tensorrt_cpp_names():
    folder = BUILD / "tensorrt/include"
    return declarations(sorted(folder.glob("*.h")), folder)


def members(kind):
    """Those of the class, and those that its constructors set."""
    if issubclass(kind, enum.Enum):
        return list(kind.__members__)
    names = []
    for base in (base for base in kind.__mro__ if base.__module__.startswith(("camshaft", "tensorrt"))):
        names += [*vars(base), *inspect.get_annotations(base)]
        if inspect.isfunction(constructor := vars(base).get("__init__")) and constructor.__code__.co_filename[0] != "<":
            names += re.findall(r"self\.(\w+)(?=(?::.*?)? = |, self)", inspect.getsource(constructor))
    return [name for name in names if not name.startswith("_")]


def with_parameters(name, value):
    yield name
    if inspect.isfunction(value) and not name.startswith("camshaft.tensorrt."):
        named = [p.name for p in inspect.signature(value).parameters.values() if "*" not in str(p).partition(":")[0]]
        yield from (f"{name}({parameter})" for parameter in named if parameter != "self")


def python_names(*modules):
    for module in map(importlib.import_module, modules):
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            if inspect.isclass(value) and issubclass(value, dict):  # The options of build or load.
                yield from (f"camshaft.{key.removesuffix('Options').lower()}({k})" for k in value.__annotations__)
                continue
            yield from with_parameters(name, value)
            for member in members(value) if inspect.isclass(value) else []:
                yield from with_parameters(f"{name}.{member}", getattr(value, member, None))


def commands():
    for command in re.findall(r"^  ([a-z]+)  ", output(COMMAND, "--help"), re.MULTILINE):
        for flags in re.findall(r"^  (-\S+)", output(COMMAND, command, "--help"), re.MULTILINE):
            yield from (f"camshaft {command} {flag}" for flag in flags.split(","))
    for line in re.findall(r"^  --.*", output(BUILD / "bin/trtexec", "--help"), re.MULTILINE):
        yield from (f"trtexec {flag}" for flag in re.findall(r" (--\w+)", line))
    for flag in re.findall(r"^  (--[\w-]+)", output(sys.executable, BUILD / "python/camshaft/__main__.py", "-h"), re.M):
        yield f"python -m camshaft {flag}"


def keys(prefix, value):
    """Not those that are a model's names or a build's choices."""
    if isinstance(value, list):
        yield from (line for item in value for line in keys(prefix + "[]", item))
    elif isinstance(value, dict) and not re.search(r"(metadata|options|opsets|_dtype|profiles\[]|shapes)$", prefix):
        for key, item in value.items():
            yield f"{prefix}.{key}"
            yield from keys(f"{prefix}.{key}", item)


def reports():
    with tempfile.TemporaryDirectory() as folder:
        plan = Path(folder) / "model.plan"
        output(COMMAND, "build", MODEL, "-o", plan, "--device", "cpu", "--max-batch", "2")
        for name, words in {
            "inspect MODEL": ["inspect", MODEL],
            "inspect PLAN": ["inspect", plan],
            "inspect --diff": ["inspect", "--diff", plan, plan],
            "check": ["check", plan],
            "verify": ["verify", MODEL],
            "bench": ["bench", plan, "--profile", "--batch-sweep", "--iterations=1", "--warmup=0"],
        }.items():
            lines = keys(name + " ", json.loads(output(COMMAND, *words, "--json", "--device", "cpu")))
            yield from (line for line in lines if not line.endswith(".bound"))  # Only where the peaks are known.


def routes():
    """A server cannot list its routes, so these are the ones that the documentation promises."""
    model = "/v2/models/model"
    asked = [f"POST {model}/infer", f"POST {model}/versions/1/infer", "POST /v2/repository/index", "GET /v2"]
    asked += [f"GET {model}{version}{part}" for version in ("", "/versions/1") for part in ("", "/ready", "/config")]
    asked += ["GET /v2/health/live", "GET /v2/health/ready", "GET /metrics"]
    command = [COMMAND, "serve", MODEL, "--port", "0", "--device", "cpu", "-q"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            connection = http.client.HTTPConnection("127.0.0.1", int(server.stdout.readline().rsplit(":", 1)[1]), 30)
            for route in asked:
                connection.request(*route.split())
                response = connection.getresponse()
                body = response.read().decode()
                yield f"{route} | with no body: {response.status}"
            yield from map(" | ".join, re.findall(r"^# TYPE (\S+) (.*)", body, re.MULTILINE))
            connection.close()
        finally:
            server.terminate()


PARTS = {
    "c": c_interface,
    "options": option_keys,
    "cpp": cpp_names,
    "python": lambda: python_names("camshaft", "camshaft.errors", "camshaft.onnx_backend"),
    "ray": lambda: python_names("camshaft.ray_serve"),
    "torch": lambda: python_names("camshaft.torch"),
    "tensorrt_python": lambda: python_names("camshaft.tensorrt"),
    "tensorrt_cpp": tensorrt_cpp_names,
    "commands": commands,
    "reports": reports,
    "routes": routes,
}
# The other parts are shown whole: by the C headers, by --help, or by TensorRT's own documentation.
SHOWN_IN_PART = ("cpp", "python", "ray", "torch", "reports")


def listed(part):
    return (LISTS / f"{part}.txt").read_text().splitlines()


def broken(then, now, changelog):
    """The lines that no longer hold, but for those whose names the unreleased upgrade steps quote."""
    steps = re.search(r"^## Unreleased$(?:(?!^## ).)*?^### Upgrading$(.*?)(?=^##|\Z)", changelog, re.M | re.S)
    quoted = re.findall(r"`(.+?)`", steps[1]) if steps else []
    return sorted(line for line in set(then) - set(now) if line.partition(" | ")[0] not in quoted)


def words_of(text):
    return set(re.findall(r"\w+", text.lower()))


def shown_words(part):
    """Those of the user docs' code and of the examples. The C headers document reports too."""
    pages = "".join(path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs/guide").glob("*.md")])
    sources = [path for path in (ROOT / "examples").rglob("*") if path.suffix in (".py", ".cpp", ".c", ".cu")]
    if part == "reports":
        sources = (ROOT / "include/camshaft").glob("*.h")
    return words_of(" ".join([*re.findall(r"```.*?```|`.*?`", pages, re.S), *(path.read_text() for path in sources)]))


def shown(part, lines):
    words = shown_words(part)
    return [line for line in lines if part not in SHOWN_IN_PART or words_of(line) <= words]


def update(part):
    now, then = list(PARTS[part]()), listed(part)
    if gone := broken(then, now, (ROOT / "CHANGELOG.md").read_text()):
        sys.exit(f"gone with no upgrade step in CHANGELOG.md: {', '.join(gone)}")
    lines = dict.fromkeys([*(line for line in then if line in now), *shown(part, now)])
    (LISTS / f"{part}.txt").write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    for part in PARTS:
        update(part)
