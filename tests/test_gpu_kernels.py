"""The Triton backend against the reference: compiled on a GPU, or else in Triton's interpreter."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from ptt_dist.kernels.counters import unit_uniforms
from ptt_dist.kernels.gpu import selfcheck
from ptt_dist.kernels.gpu.graphs import Replayed
from ptt_dist.kernels.interface import MAX_ROWS, MEAN_SCALE, WEIGHT_LIMIT
from ptt_dist.kernels.reference import ReferenceKernels

CPU = torch.device("cpu")
REFERENCE = ReferenceKernels(CPU)
HAS_GPU, HAS_TRITON = torch.cuda.is_available(), find_spec("triton") is not None
if HAS_TRITON:
    if not HAS_GPU:  # Triton reads this once, on import, so a process cannot do both.
        os.environ["TRITON_INTERPRET"] = "1"
    import triton
    import triton.language as tl

    from ptt_dist.kernels.gpu import backend, draws

# The interpreter raises this in every loop; it is why NumPy must be older than 2.4.
pytestmark = pytest.mark.filterwarnings("ignore:Conversion of an array with ndim > 0")
needs_triton = pytest.mark.skipif(not HAS_TRITON, reason="triton is not installed")
without_gpu = pytest.mark.skipif(HAS_GPU, reason="the kernels run compiled on this machine's GPU")
with_gpu = pytest.mark.skipif(not HAS_GPU, reason="no CUDA device")
BOTH_KINDS = pytest.mark.parametrize("shape", [(9, 5), (5, 3, 4)], ids=["binary", "potts"])
PAPER_SHAPES = [(805, 100), (784, 500), (272, 21, 1000)]
COUNTERS = [(0, 0), (1, 1), (-1, 16), (1 << 31, (1 << 31) - 3), (-(1 << 63), 1 << 40)]


@pytest.fixture(autouse=True)
def quicker_interpreter(monkeypatch):
    """At each call of a helper, the interpreter patches the language again to no effect."""
    if HAS_TRITON and not HAS_GPU:
        function = triton.runtime.interpreter.InterpretedFunction
        call, seen = function.__call__, set()

        def patching_once(self, *arguments, **options):
            if self.fn.__module__ in seen:
                return self.rewrite()(*arguments, **options)
            seen.add(self.fn.__module__)
            return call(self, *arguments, **options)

        def launch(*arguments, run=function.run, **options):
            seen.clear()
            return run(*arguments, **options)

        monkeypatch.setattr(function, "__call__", patching_once)
        monkeypatch.setattr(function, "run", launch)


@pytest.fixture(
    params=[
        pytest.param("cpu", id="interpreted", marks=[needs_triton, without_gpu]),
        pytest.param("cuda", id="compiled", marks=[pytest.mark.gpu, needs_triton, with_gpu]),
    ]
)
def kernels(request):
    if request.param == "cuda":
        assert isinstance(draws.fill_uniform, triton.JITFunction), "unset TRITON_INTERPRET"
    return backend.TritonKernels(torch.device(request.param))


def random_problem(kernels, shape, chains):
    """Parameters, states and zero sums, on the backend's device."""
    generator = torch.Generator().manual_seed(1)
    sizes = shape, shape[:-1], shape[-1:]
    parameters = [torch.randn(size, generator=generator).to(kernels.device) for size in sizes]
    letters = shape[1] if len(shape) == 3 else 2
    states = torch.randint(letters, (chains, shape[0]), generator=generator, dtype=torch.uint8)
    sums = torch.zeros(sum(map(torch.numel, parameters)), dtype=torch.int32)
    return parameters, states.to(kernels.device), sums.to(kernels.device)


def advance(machine, states, sums, first=0):
    """Use every kernel; returns the new states, fields and energies."""
    fields, _ = machine.evaluate(states)
    machine.offer_flip(fields, 1, 2, first)
    energy = machine.sweep(states, fields, 3, first, 2)
    machine.add_statistics(states, fields, 1, sums)
    return states, fields, energy


@pytest.mark.parametrize(
    ("shape", "chains"),
    [
        ((1, 1), 1),
        ((131, 67), 35),
        ((32, 64), 2),  # The always-on site and unit each start a tile of their own.
        ((1, 2, 1), 1),
        ((3, 2), 130),  # Two steps of the product over the chains.
        ((66, 3, 65), 66),
        ((64, 2, 64), 3),
        ((5, 21, 7), 9),
        ((1, 254, 3), 2),
    ],
    ids=str,
)
def test_machine_agrees_with_the_reference(kernels, shape, chains):
    selfcheck.compare_machine(kernels, shape, chains)


@pytest.mark.gpu
@needs_triton
@with_gpu
@pytest.mark.parametrize(
    "shape", PAPER_SHAPES + [(9, q, 70) for q in (2, 4, 5, 16, 33, 100, 254)], ids=str
)
def test_large_machine_agrees_with_the_reference(shape):
    selfcheck.compare_machine(backend.TritonKernels(torch.device("cuda")), shape, 1000)


@pytest.mark.gpu
@needs_triton
@with_gpu
@BOTH_KINDS
def test_most_rows_do_not_overflow_the_sums(shape):
    kernels = backend.TritonKernels(torch.device("cuda"))
    (weights, visible, hidden), states, sums = random_problem(kernels, shape, MAX_ROWS)
    machine = kernels.prepare(weights, visible, hidden + 100)
    machine.add_statistics(states, machine.evaluate(states)[0], 1, sums)
    assert sums[-shape[-1] :].eq(MAX_ROWS * MEAN_SCALE).all()


@pytest.mark.gpu
@needs_triton
@with_gpu
@BOTH_KINDS
def test_nothing_waits_for_the_device(shape):
    kernels = backend.TritonKernels(torch.device("cuda"))
    parameters, states, sums = random_problem(kernels, shape, 9)
    torch.cuda.set_sync_debug_mode("error")
    try:
        tensors = advance(kernels.prepare(*parameters), states, sums)
        kernels.copy_rows(kernels.uniform(0, 0, 9) < 0.5, tensors, tensors)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_rounding_is_exact_at_ties_and_at_the_limbs_edges(kernels):
    edges = torch.tensor([0.5, 1.5, 2.5, 127, 127.5, 128, 129, 255, 256, 384, WEIGHT_LIMIT])
    weights = torch.cat([edges, -edges]).repeat(100, 1) * 2.0**-9
    parameters = weights, torch.zeros(100), torch.zeros(22)
    states = torch.ones(2, 100, dtype=torch.uint8)
    machine = kernels.prepare(*(tensor.to(kernels.device) for tensor in parameters))
    fields, energy = machine.evaluate(states.to(kernels.device))
    true_fields, true_energy = REFERENCE.prepare(*parameters).evaluate(states)
    assert torch.equal(fields.cpu()[:, :22], true_fields)
    torch.testing.assert_close(energy.cpu(), true_energy, rtol=0, atol=1e-4)


@BOTH_KINDS
def test_a_split_of_the_chains_changes_no_bit(kernels, shape):
    parameters, states, sums = random_problem(kernels, shape, 67)
    machine, split_sums = kernels.prepare(*parameters), sums.clone()
    whole = advance(machine, states.clone(), sums)
    parts = [advance(machine, states[a:b], split_sums, a) for a, b in [(0, 0), (0, 1), (1, 67)]]
    for expected, pieces in zip(whole, zip(*parts, strict=True), strict=True):
        assert torch.equal(torch.cat(pieces), expected)
    assert torch.equal(split_sums, sums)


@BOTH_KINDS
def test_a_tempered_machine_agrees_with_the_reference(kernels, shape):
    parameters, states, _ = random_problem(kernels, shape, 9)
    energy = kernels.prepare(*parameters).tempered(0.3).evaluate(states)[1]
    oracle = REFERENCE.prepare(*(tensor.cpu() for tensor in parameters)).tempered(0.3)
    torch.testing.assert_close(energy.cpu(), oracle.evaluate(states.cpu())[1], rtol=0, atol=1e-4)


def test_strided_tensors_are_updated_in_place(kernels):
    parameters, states, sums = random_problem(kernels, (9, 5), 4)
    strided_states, strided_sums = states.T.contiguous().T, sums.repeat(2)[::2]
    advance(kernels.prepare(*parameters), states, sums)
    parameters[0] = parameters[0].T.contiguous().T
    advance(kernels.prepare(*parameters), strided_states, strided_sums)
    assert torch.equal(strided_states, states) and torch.equal(strided_sums, sums)


def test_a_machine_outlives_changes_to_its_parameters(kernels):
    parameters, states, _ = random_problem(kernels, (9, 5), 4)
    machine = kernels.prepare(*parameters)
    fields, energy = machine.evaluate(states)
    for tensor in parameters:
        tensor.zero_()
    assert torch.equal(machine.evaluate(states)[1], energy)
    assert torch.equal(machine.sweep(states, fields, 0, 0, 0), energy)


def test_tensors_of_the_wrong_size_are_refused(kernels):
    parameters, states, sums = random_problem(kernels, (9, 5), 4)
    machine = kernels.prepare(*parameters)
    fields, _ = machine.evaluate(states)
    with pytest.raises(ValueError, match="states must be"):
        machine.evaluate(states[:, 1:])
    with pytest.raises(ValueError, match="fields must be"):
        machine.sweep(states, fields[:, :5], 0, 0, 1)
    with pytest.raises(ValueError, match="sums must be"):
        machine.add_statistics(states, fields, 1, sums[1:])


def test_random_numbers_are_those_of_the_counters(kernels):
    @triton.jit(do_not_specialize=["key", "first"])
    def fill(out, key: tl.int64, first: tl.int64):
        row, unit = tl.arange(0, 8), tl.arange(0, 64)
        numbers = draws.unit_uniforms(key, first + row.to(tl.int64), unit)
        tl.store(out + row[:, None] * 64 + unit[None, :], numbers)

    out = torch.empty(8, 64, device=kernels.device)
    for key, first in COUNTERS:
        fill[(1,)](out, key, first)
        assert torch.equal(out.cpu(), unit_uniforms(key, range(first, first + 8), 64))
        for count in (0, 1, 300):
            uniform = kernels.uniform(key, first, count)
            assert torch.equal(uniform.cpu(), REFERENCE.uniform(key, first, count))


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_copy_rows_agrees_with_the_reference(kernels, rows):
    table = torch.arange(1, 1 + rows * 300, device=kernels.device).view(rows, 300)
    sources = [table.byte(), table.int(), table[:, 0].double(), table[:, ::7], table.float(), table]
    targets = [torch.zeros_like(source) for source in sources]
    targets[-1] = table.new_zeros(300, rows).T
    expected = [target.clone() for target in targets]
    mask = torch.arange(rows, device=kernels.device) % 2 == 0
    kernels.copy_rows(mask, sources, targets)
    REFERENCE.copy_rows(mask, sources, expected)
    assert all(map(torch.equal, targets, expected))


@needs_triton
@pytest.mark.parametrize("architecture", [80, 90])
def test_every_kernel_compiles_once_and_fits_the_card(architecture, tmp_path):
    script = Path(__file__).with_name("compile_gpu_kernels.py")
    shapes = ["x".join(map(str, shape)) for shape in (*PAPER_SHAPES, *selfcheck.SHAPES, (1, 1))]
    environment = {**os.environ, "TRITON_CACHE_DIR": str(tmp_path)}
    environment.pop("TRITON_INTERPRET", None)
    command = [sys.executable, script, str(architecture), *shapes]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    binaries = [json.loads(line) for line in result.stdout.splitlines()]

    # One binary for each kind of unit, whatever the sizes, keys and alignments.
    products = ["visible_to_hidden", "hidden_to_visible", "add_sums", "flip_gains"]
    by_kind = [*products, "pack", "draw_hidden", "energy", "transpose_factors"]
    names = sorted(binary["name"] for binary in binaries)
    shared = ["fill_uniform", "fill_unit_uniforms", "copy_rows", "decide_flip", "mix_energy"]
    assert names == sorted([*by_kind, *by_kind, *shared])
    for binary in binaries:
        assert binary["spilled_bytes"] == 0, binary
        assert binary["shared_bytes"] <= 99 * 1024, binary  # The least from sm_80 on.
        assert bool(binary["int8_products"]) == (binary["name"] in products), binary
    assert any("wgmma" in binary["int8_products"] for binary in binaries) == (architecture == 90)


@pytest.fixture
def small_selfcheck(monkeypatch):
    """The interpreter is too slow for the start-up check's own sizes."""
    if not HAS_GPU:
        monkeypatch.setattr(selfcheck, "SHAPES", ((9, 5), (5, 3, 4)))
        monkeypatch.setattr(selfcheck, "CHAINS", 6)


def assert_falls_back(caplog, cause, device=CPU):
    chosen = selfcheck.checked_gpu_kernels(device)
    assert (chosen.name, chosen.device) == ("reference", device)
    [record] = caplog.records
    assert (record.name, record.levelname) == ("ptt_dist", "WARNING")
    assert cause in record.getMessage()


def test_selfcheck_accepts_the_backend(kernels, small_selfcheck, caplog):
    assert selfcheck.checked_gpu_kernels(kernels.device).name == "triton", caplog.text
    assert not caplog.records


def test_selfcheck_falls_back_without_triton(monkeypatch, caplog):
    for name in [name for name in sys.modules if name.startswith("ptt_dist.kernels.gpu.")]:
        monkeypatch.delitem(sys.modules, name)
    for name in ("draws", "gibbs", "moves", "rows", "statistics"):
        monkeypatch.delattr(f"ptt_dist.kernels.gpu.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "triton", None)
    assert_falls_back(caplog, "import of triton")


def test_selfcheck_falls_back_when_compilation_fails(kernels, small_selfcheck, monkeypatch, caplog):
    def fail(*_, **__):
        raise RuntimeError("ptxas failed")

    monkeypatch.setattr(backend.pack, "run", fail)
    assert_falls_back(caplog, "ptxas failed", kernels.device)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("draws.fill_uniform", "random numbers"),
        ("rows.copy_rows", "copied rows"),
        ("moves.decide_flip", "flips"),
        ("gibbs.hidden_to_visible", "draws"),
        ("statistics.add_sums", "gradient statistics"),
    ],
)
def test_selfcheck_notices_an_idle_kernel(
    kernels, small_selfcheck, monkeypatch, caplog, name, cause
):
    def idle(first_argument, *_, **__):
        if name == "draws.fill_uniform":  # Reused memory could hold the right numbers.
            first_argument.zero_()

    monkeypatch.setattr(f"ptt_dist.kernels.gpu.{name}.run", idle)
    assert_falls_back(caplog, f"{cause} differ", kernels.device)


def test_a_graph_follows_its_argument_or_gives_way_with_one_warning(caplog):
    device = "cuda" if HAS_GPU else "cpu"  # Where no graph can be captured.
    squared = Replayed(lambda values: values * values)
    assert [squared(torch.tensor(n, device=device)).item() for n in range(4)] == [0, 1, 4, 9]
    assert caplog.text.count("could not be captured") == (not HAS_GPU)
