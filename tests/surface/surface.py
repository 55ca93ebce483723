"""What users can depend on, as lines of text. Run it to add the lines that are new to the files in released/."""

import dataclasses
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
RELEASED = Path(__file__).parent / "released"
MODEL = ROOT / "tests/plan/data/format_1/model.onnx"
COMMAND = BUILD / "bin/camshaft"
# Only the package itself calls these classes' constructors.
NOT_CONSTRUCTED = (
    "Engine|Context|DeviceArray|CamshaftRep|EngineInspector|ParserError|"
    "I(BuilderConfig|CudaEngine|ExecutionContext|Layer|NetworkDefinition|Tensor|TimingCache)"
)
sys.path.insert(0, str(BUILD / "python"))


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout


def headers(folder, pattern):
    paths = [path for path in sorted((ROOT / folder).glob(pattern)) if path.name != "NvInferLayers.h"]  # Only refusals.
    return [line for path in paths for line in declarations(path)]


def exported(library):
    """Each symbol that the library defines, with its version."""
    rows = map(str.split, output("nm", "-D", "--defined-only", "--with-symbol-versions", library).splitlines())
    return [name for _, kind, name in rows if kind != "A"]


def c_interface():
    from camshaft import Error, _native

    yield from headers("include/camshaft", "*.h")
    library = BUILD / "lib/libcamshaft.so"
    yield "soname " + re.search(r"soname: \[(.*)\]", output("readelf", "-d", library))[1]
    yield from (f"symbol {name}" for name in exported(library))
    for kind, setter in (("option", _native.options_set), ("table", _native.options_set_entry)):
        try:
            setter(_native.options_create(), *[""] * (2 if kind == "option" else 3))
        except Error as error:
            yield from (f"{kind} {key}" for key in re.split(", | and ", str(error).partition("s are ")[2]))


def callable_lines(name, function):
    """Keyword-only parameters have lines of their own, so that adding one changes no other line."""
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    yield f"{name}({', '.join(str(p) for p in parameters if p.kind != p.KEYWORD_ONLY and p.name != 'self')})"
    yield from (f"{name}(*, {p})" for p in parameters if p.kind == p.KEYWORD_ONLY)


def class_lines(name, kind):
    bases = [base.__name__ for base in kind.__mro__[1:-1] if not base.__name__.startswith(("_", "Scoped"))]
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{key} = {member.value}" for key, member in kind.__members__.items())
        return
    if issubclass(kind, dict):
        yield from (f"{name}[{key}]" for key in kind.__annotations__)
        return
    yield f"class {name}({', '.join(bases)})"
    members = dict(vars(kind))
    if dataclasses.is_dataclass(kind):
        members = dict.fromkeys(kind.__annotations__)
    elif constructor := members.pop("__init__", None):
        members |= dict.fromkeys(re.findall(r"self\.(\w+)(?=(?::.*?)? = |, self)", inspect.getsource(constructor)))
        if not re.fullmatch(NOT_CONSTRUCTED, kind.__name__):
            yield from callable_lines(name, constructor)
    for key, member in members.items():
        function = getattr(member, "__func__", member)
        if inspect.isfunction(function) and re.match("__(?!annotate)|[^_]", key):
            yield from callable_lines(f"{name}.{key}", function)
        elif not key.startswith("_"):
            yield f"{name}.{key}"


def module_lines(*names):
    for name in names:
        module = importlib.import_module(name)
        for key in module.__all__:
            value = getattr(module, key)
            if inspect.isclass(value):
                yield from class_lines(f"{name}.{key}", value)
            elif callable(value):
                yield from callable_lines(f"{name}.{key}", value)
            else:
                yield f"{name}.{key}"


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
                yield f"{route} with no body: {response.status}"
            yield from (f"metric {metric}" for metric in re.findall(r"^# TYPE (.*)", body, re.MULTILINE))
            connection.close()
        finally:
            server.terminate()


PARTS = {
    "c": c_interface,
    "cpp": lambda: headers("include/camshaft", "*.hpp"),
    "python": lambda: module_lines("camshaft", "camshaft.errors", "camshaft.onnx_backend"),
    "ray": lambda: module_lines("camshaft.ray_serve"),
    "tensorrt_python": lambda: module_lines("camshaft.tensorrt"),
    "tensorrt_cpp": lambda: headers("compat/include", "*.h"),
    "commands": commands,
    "reports": reports,
    "routes": routes,
}


def released(part):
    path = RELEASED / f"{part}.txt"
    return path.read_text().splitlines() if path.exists() else []


if __name__ == "__main__":
    for part, make in PARTS.items():
        lines = dict.fromkeys([*released(part), *make()])
        (RELEASED / f"{part}.txt").write_text("".join(f"{line}\n" for line in lines))
