"""Copies the chosen rows of several tensors in one launch."""

import triton
import triton.language as tl

PAIRS = 4  # Of a source and a target; a pair that is not needed has a width of 0.
_ARGUMENTS = [f"{name}_{pair}" for pair in range(PAIRS) for name in ("source", "target", "width")]


@triton.jit
def _copy(source: tl.tensor, target: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)
        place = tl.program_id(0).to(tl.int64) * width + column
        tl.store(target + place, tl.load(source + place, column < width), column < width)


@triton.jit(do_not_specialize=["mask", *_ARGUMENTS])
def copy_rows(
    mask: tl.tensor,
    source_0: tl.tensor,
    target_0: tl.tensor,
    width_0: tl.int32,
    source_1: tl.tensor,
    target_1: tl.tensor,
    width_1: tl.int32,
    source_2: tl.tensor,
    target_2: tl.tensor,
    width_2: tl.int32,
    source_3: tl.tensor,
    target_3: tl.tensor,
    width_3: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    if tl.load(mask + tl.program_id(0)) != 0:
        _copy(source_0, target_0, width_0, BLOCK)
        _copy(source_1, target_1, width_1, BLOCK)
        _copy(source_2, target_2, width_2, BLOCK)
        _copy(source_3, target_3, width_3, BLOCK)
