import dm_env
import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bsuite_zoo.replay import windows

add = jax.jit(windows.add)


def timestep(step_type, clock):
    return dm_env.TimeStep(np.int32(step_type), np.float32(-clock), np.float32(0.5), clock)


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=5))
def test_closed_windows_are_the_episodes_cut_into_pieces(episodes):
    """An episode that is abandoned, not ended, loses only its open window."""
    window = windows.init(jax.ShapeDtypeStruct((), np.int32), max_length=4)
    seen, expected = [], []
    for number, (length, ends) in enumerate(episodes):
        clocks = list(range(100 * number, 100 * number + length + 1))
        types = [0] + [1] * (length - 1) + [2 if ends else 1]
        pieces = [clocks[start : start + 5] for start in range(0, length, 4)]
        expected += [piece for piece in pieces if ends or len(piece) == 5]
        steps = list(map(timestep, types, clocks))
        for t in range(length):
            window = add(window, steps[t], clocks[t], steps[t + 1])
            if window.closed:
                n = int(window.length)
                piece = window.observations.tolist()[: n + 1]
                assert window.actions.tolist()[:n] == piece[:-1]
                assert window.rewards.tolist()[:n] == [-clock for clock in piece[1:]]
                seen.append(piece)
    assert seen == expected


def test_less_padding_cuts_off_no_valid_step():
    @jax.jit
    def totals(window):
        def function(part):
            t = np.arange(len(part.rewards))
            rewards = (part.rewards * (t < part.length)).sum()
            return rewards, part.observations[part.length], len(t)

        return windows.with_less_padding(function, window, [15, 3, 40])

    full = windows.Window(np.arange(33.0), np.zeros(32, int), np.ones(32), np.ones(32), 32, True)
    for length in range(1, 33):
        cut = min(cut for cut in (3, 15, 32) if cut >= length)
        assert totals(full._replace(length=length)) == (length, length, cut)
