"""A new room of the real Intel 5300 captures."""

import numpy as np
import pytest

import covey

pytestmark = pytest.mark.acceptance


def test_a_tenth_of_a_new_room_suffices_and_the_old_room_is_kept(public):
    found = []
    for room in ("bedroom", "meeting-room"):
        for seed in range(3):
            held = {"seed": seed, "split.holdout.room": room}
            run = covey.run("csi-activity", data=public / "csi-activity", set=held)
            figures = covey.adapt(run, fraction=0.1, scratch=False).summary["adaptation"]
            new, old = figures["new_data"], figures["old_data"]
            found.append([it["accuracy"] for it in (new["after"], old["before"], old["after"])])
    adapted, before, after = np.mean(found, axis=0)
    assert adapted >= 0.82
    assert before - after <= 0.03
