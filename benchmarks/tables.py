"""What the benchmark scripts share: where the real data are, and Markdown output."""

import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from ptt_dist.analysis.speed.clock import processor_name

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def introduce(conditions: str, device=None) -> None:
    command = shlex.join(["python", f"benchmarks/{Path(sys.argv[0]).name}", *sys.argv[1:]])
    print(f"`{command}` on {processor_name(device)}; {conditions}.", flush=True)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(title: str, columns: Iterable[str]) -> None:
    names = list(columns)
    print(f"\n{title}\n")
    row(*names)
    print("|---" * len(names) + "|", flush=True)


def ms(seconds: float) -> str:
    value = 1000 * seconds
    return (
        f"{value:,.0f}"
        if value >= 100
        else f"{value:.1f}"
        if value >= 10
        else f"{value:.2f}"
        if value >= 0.2
        else f"{value:.3f}"
    )
