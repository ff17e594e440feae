"""Code for a wide instruction set must run only after the processor is known to have it."""

import platform
import subprocess

import pytest
from conftest import PROGRAM


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has several builds")
@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("avx2", "kAvx2"),
        ("avx512", "kAvx512"),
        ("int8_avx2", "kAvx2Bytes"),
        ("int8_vnni", "kVnniBytes"),
    ],
)
def test_wide_code_is_reached_only_through_its_table(name, table):
    """The linker could pick a shared inline function from here, and a constructor runs at start."""
    (path,) = (PROGRAM.parent / "ops" / "CMakeFiles" / f"netlap_{name}.dir").rglob("*.o")
    listing = subprocess.check_output(["nm", "--demangle", "--defined-only", path], text=True)
    symbols = [line.split(maxsplit=2)[1:] for line in listing.splitlines()]
    shared = [text for kind, text in symbols if kind.isupper() and f"Eigen_{name}" not in text]
    assert shared == [f"netlap::cpu::{table}"]
    assert "_GLOBAL__sub_I" not in listing
