"""Compile the GPU backend for one architecture without a GPU, and print what came out as JSON.

Usage: python tests/compile_gpu_kernels.py 90 [SHAPE ...], with shapes such as 272x21x1000.

The backend makes its real launches, so Triton specialises them as it would on a card. They stop
after compilation. The tensors are on the meta device, where reading a value on the host raises.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from ptt_dist.kernels.gpu.backend import TritonKernels
from ptt_dist.kernels.interface import Mixture

META = torch.device("meta")
# Values that Triton tells apart unless told otherwise: 1, multiples of 16, and 32 or 64 bits.
CALLS = [(1000, -(1 << 63), 0, 1), (1, 1, 1, -1), (64, 1 << 31, 1 << 40, 1)]


def compile_instead_of_launching(architecture):
    """Returns the dictionary that gathers the binaries."""
    binaries, run = {}, triton.JITFunction.run

    def compile_only(self, *arguments, grid, warmup, **options):
        binary = run(self, *arguments, grid=grid, warmup=True, **options)
        binaries[binary.hash] = binary

    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )
    triton.runtime.driver.set_active(driver)
    triton.JITFunction.run = compile_only
    return binaries


def call_everything(shape, chains, key, first, sign):
    kernels = TritonKernels(META)
    sizes = shape, shape[:-1], shape[-1:]
    parameters = [torch.empty(size, device=META) for size in sizes]
    machine = kernels.prepare(*parameters)
    states = torch.empty(chains + 1, shape[0], dtype=torch.uint8, device=META)[first % 2 :][:chains]
    fields, _ = machine.evaluate(states)
    machine.offer_flip(fields, first % shape[-1], key, first)
    energy = machine.tempered(0.5).sweep(states, fields, key, first, 2)
    means = torch.empty(chains, shape[-1], dtype=torch.float64, device=META)
    machine.mixed_energy(fields, energy, Mixture(0.5, means, energy))
    kernels.unit_uniforms(key, range(first, first + chains * chains, chains), shape[0])
    sums = torch.empty(sum(map(torch.numel, parameters)), dtype=torch.int32, device=META)
    machine.add_statistics(states, fields, sign, sums)
    tensors = [states, energy.long(), fields, energy]
    kernels.copy_rows(kernels.uniform(key, first, chains) < 0.5, tensors, tensors)


def describe(binary):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    products = re.findall(r"\b(\w*mma)[.\w]*\.s32\.s8\.s8", binary.asm["ptx"])
    return {
        "name": binary.name,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled_bytes": int(re.search(r"STACK:(\d+)", usage)[1]),
        "shared_bytes": binary.metadata.shared,
        "int8_products": sorted(set(products)),
    }


def main(architecture, *shapes):
    binaries = compile_instead_of_launching(int(architecture))
    for shape in shapes:
        for call in CALLS:
            call_everything(tuple(map(int, shape.split("x"))), *call)
    for binary in binaries.values():
        print(json.dumps(describe(binary)))


if __name__ == "__main__":
    main(*sys.argv[1:])
