"""What the user docs show keeps working. docs/guide/compatibility.md states the promise."""

import re
import subprocess

import pytest
from declarations import declarations
from surface import BUILD, PARTS, ROOT, broken, exported, listed, shown


@pytest.mark.parametrize("part", PARTS)
def test_what_the_docs_showed_is_there_or_has_an_upgrade_step(part, monkeypatch, tmp_path):
    monkeypatch.setenv("CAMSHAFT_CACHE_DIR", str(tmp_path))
    if needed := {"ray": "ray.serve", "torch": "camshaft.torch"}.get(part):
        pytest.importorskip(needed)
    assert listed(part)
    gone = broken(listed(part), PARTS[part](), (ROOT / "CHANGELOG.md").read_text())
    assert gone == [], "put these back, or quote their names in an upgrade step of CHANGELOG.md"


@pytest.mark.parametrize(
    ("changelog", "is_excused"),
    [
        ("## Unreleased\n\n### Upgrading\n\n- For `old_name`, call `new_name`.\n", True),
        ("## Unreleased\n\n### Upgrading\n\n- For `old_name_2`, call `new_name`.\n", False),
        ("## Unreleased\n\n### Upgrading\n\n- Rebuild.\n\n### New\n\n- `old_name` is faster.\n", False),
        ("## Unreleased\n\n## 0.2.0\n\n### Upgrading\n\n- For `old_name`, call `new_name`.\n", False),
    ],
)
def test_only_an_unreleased_upgrade_step_excuses_a_break(changelog, is_excused):
    gone = broken(["kept", "old_name | int"], ["kept", "added"], changelog)
    assert gone == ([] if is_excused else ["old_name | int"])


def test_a_release_promises_only_what_the_docs_show():
    assert shown("python", ["camshaft.Engine.save", "camshaft.Engine.never_shown"]) == ["camshaft.Engine.save"]


def test_the_library_exports_what_its_headers_declare_and_nothing_else():
    text = "".join(path.read_text() for path in (ROOT / "include/camshaft").glob("*.h"))
    declared = set(re.findall(r"^CAMSHAFT_API .*?(camshaft_\w+)\(", text, re.MULTILINE))
    assert {name.partition("@")[0] for name in exported(BUILD / "lib/libcamshaft.so")} == declared


@pytest.mark.parametrize("name", ["nvinfer", "nvonnxparser", "nvinfer_plugin", "nvinfer_safe"])
def test_the_tensorrt_libraries_keep_the_standard_library_to_themselves(name):
    symbols = exported(BUILD / f"tensorrt/lib/lib{name}.so")
    assert symbols and [symbol for symbol in symbols if re.match(r"_Z[A-Z]*St", symbol)] == []


@pytest.mark.parametrize(("flags", "works"), [([], True), (["-fshort-enums"], False)])
def test_the_c_headers_are_c99_with_enumerations_of_32_bits(flags, works):
    source = "".join(f"#include <camshaft/{path.name}>\n" for path in (ROOT / "include/camshaft").glob("*.h"))
    command = ["cc", "-std=c99", "-pedantic", "-Wall", "-Werror", "-fsyntax-only", f"-I{ROOT}/include", "-xc", "-"]
    done = subprocess.run([*command, *flags], input=source, capture_output=True, text=True, timeout=60)
    assert (done.returncode == 0) == works, done.stderr


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("  int32_t rank;\n", "  int32_t flags;\n  int32_t rank;\n", True),
        ("CAMSHAFT_BUSY = 11", "CAMSHAFT_BUSY = 12", True),
        ("camshaft_dtype_bytes(camshaft_dtype", "camshaft_dtype_bytes(int64_t", True),
        ("camshaft_dtype_bytes(camshaft_dtype dtype", "camshaft_dtype_bytes(camshaft_dtype type", False),
    ],
)
def test_a_change_that_breaks_c_programs_is_seen(old, new, breaks, tmp_path):
    header, changed = ROOT / "include/camshaft/camshaft.h", tmp_path / "camshaft.h"
    changed.write_text(header.read_text().replace(old, new, 1))
    assert changed.read_text() != header.read_text()
    assert (declarations([header], tmp_path) != declarations([changed], tmp_path)) == breaks
