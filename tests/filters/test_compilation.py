"""Triton's interpreter accepts code that its compiler does not, so compile for an H100 too."""

import os
import subprocess
import sys

import pytest


def compile_kernels():
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from wavescale.filters.kernels import triton_hop

    kinds = dict.fromkeys(("count", "start", "packs"), "i32")
    kinds |= dict.fromkeys(
        ("gain", "rate", "own_share", "isolated_share", "loop", "exponent"), "fp32"
    )
    kinds |= dict.fromkeys(("offsets", "long_rows", "long_offsets"), "*i64")
    kinds |= {"segment_row": "*i64", "segment_first": "*i64", "columns": "*i32", "slots": "*i32"}
    shape = {"PACK": 4, "TILE": 32, "GROUP": 4, "SEGMENT": 256, "UNROLL": 8}
    short = dict.fromkeys(("long_rows", "long_offsets", "weights", "slots", "state"))
    for kernel, absent in (
        (triton_hop._sum_segments, {}),
        (triton_hop._finish_rows, {}),
        (triton_hop._finish_rows, short),
    ):
        constants, names = shape | absent, kernel.arg_names
        types = {n: "constexpr" if n in constants else kinds.get(n, "*fp32") for n in names}
        aligned = {(i,): [["tt.divisibility", 16]] for i, n in enumerate(names) if "*" in types[n]}
        source = ASTSource(kernel, types, constants, aligned)
        ptx = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": 1}).asm["ptx"]
        assert ptx.count("ld.global.v4") >= shape["UNROLL"], (
            "neighbours are read 16 bytes at a time"
        )
        assert "st.shared" not in ptx


def test_the_kernels_compile_to_wide_loads(request):
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "tests.filters.test_compilation"]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    subprocess.run(command, env=environment, cwd=request.config.rootpath, check=True)


if __name__ == "__main__":
    compile_kernels()
