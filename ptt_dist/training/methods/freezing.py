"""When the ladder gains a rung: appendix B.2 of the PTT paper, as a pure decision.

A rung frozen just now would swap almost always with the trained model and carry no configuration
anywhere. So an older, temporary copy stands in until the trained model has moved on.
"""

from typing import Literal

Phase = Literal["open", "temporary_saved", "temporary_live"]
Action = Literal["save_temporary", "insert_temporary", "replace_temporary"]


def next_phase(phase: Phase, acceptance: float, target: float) -> tuple[Phase, list[Action]]:
    """Apply the rule to one fresh measurement of the top link's acceptance.

    `insert_temporary` also sets aside the frozen copy that `replace_temporary` puts in.
    """
    if phase == "temporary_live":
        return ("open", ["replace_temporary"]) if acceptance <= target else (phase, [])
    saving = phase == "open" and acceptance <= 2 * target
    actions: list[Action] = ["save_temporary"] if saving else []
    if acceptance <= target:
        return "temporary_live", [*actions, "insert_temporary"]
    return "temporary_saved" if saving else phase, actions
