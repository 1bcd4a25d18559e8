"""The interpreter accepts kernels that a GPU would not, so compile the head for real ones."""

import os
import subprocess
import sys

import torch

SHARED_MEMORY = 99 * 1024
"""The least that a block may have on any GPU from Ampere on."""
HALF = ("x", "theta", "out", "d_out", "d_z")


def compile_head(capability, features, heads, width):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from wavescale.models import ScatteringAttention
    from wavescale.models.kernels import head_gpu, head_kernels

    head = ScatteringAttention(features, heads, width, [False, True], channel_bias=True)
    tile, settings = head_gpu._settings(
        torch.empty(1, 3, features), head.theta, head.a, head.channels
    )
    options = {key: settings.pop(key) for key in ("num_warps", "num_stages", "enable_fp_fusion")}
    numbers = dict.fromkeys(("n", "splits", "channel_stride"), "i32")
    if features <= tile.features:
        settings["d_z"] = None
    for kernel in (head_kernels.forward, head_kernels.backward):
        names = kernel.arg_names
        constants = {name: settings[name] for name in names if name in settings.keys() - numbers}
        types = {name: "*bf16" if name in HALF else numbers.get(name, "*fp32") for name in names}
        types |= dict.fromkeys(constants, "constexpr")
        aligned = {(i,): [["tt.divisibility", 16]] for i, n in enumerate(names) if "*" in types[n]}
        source = ASTSource(kernel, types, constants, aligned)
        built = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        assert built.metadata.shared <= SHARED_MEMORY
        assert ("wgmma" if capability == 90 else "mma.sync") in built.asm["ptx"]


def test_the_head_uses_tensor_cores_and_fits_small_gpus(request):
    command = [sys.executable, "-m", "tests.models.test_fused_compilation"]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    subprocess.run(command, env=environment, cwd=request.config.rootpath, check=True)


if __name__ == "__main__":
    compile_head(90, features=104, heads=8, width=64)
    compile_head(90, features=1436, heads=9, width=24)
    compile_head(86, features=128, heads=4, width=128)
