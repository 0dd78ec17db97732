import pytest

from ptt_dist.training.methods.freezing import next_phase

NAN = float("nan")


@pytest.mark.parametrize(
    ("phase", "acceptance", "after", "actions"),
    [
        ("open", 0.51, "open", []),
        ("open", 0.50, "temporary_saved", ["save_temporary"]),
        ("open", 0.26, "temporary_saved", ["save_temporary"]),
        ("open", 0.25, "temporary_live", ["save_temporary", "insert_temporary"]),
        ("open", NAN, "open", []),
        ("temporary_saved", 0.90, "temporary_saved", []),
        ("temporary_saved", 0.26, "temporary_saved", []),
        ("temporary_saved", 0.25, "temporary_live", ["insert_temporary"]),
        ("temporary_live", 0.50, "temporary_live", []),
        ("temporary_live", 0.26, "temporary_live", []),
        ("temporary_live", 0.25, "open", ["replace_temporary"]),
    ],
)
def test_appendix_b2(phase, acceptance, after, actions):
    assert next_phase(phase, acceptance, 0.25) == (after, actions)
