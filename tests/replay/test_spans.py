"""n-step returns, sequences and whole episodes, each against a plain list of steps."""

from typing import NamedTuple

import dm_env
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bsuite_zoo.replay import n_step, sequences, uniform
from bsuite_zoo.replay.steps import Entry, Step

CAPACITY, KEY = 8, jax.random.key(0)
SCALAR = jax.ShapeDtypeStruct((), np.int32)
SPEC = Entry.spec({"clock": SCALAR, "more": (jax.ShapeDtypeStruct((2,), np.float32),)}, SCALAR)
EPISODES = st.lists(
    st.tuples(st.integers(1, 6), st.sampled_from(["terminated", "truncated", "abandoned"])),
    min_size=1,
    max_size=6,
)
add = jax.jit(uniform.add)
read_n_step = jax.jit(n_step.read, static_argnums=2)
read_sequences = jax.jit(sequences.read, static_argnums=2)
sample_episodes = jax.jit(sequences.sample_episodes, static_argnums=(2, 3))


class Plain(NamedTuple):
    slot: int
    episode: int
    clock: int
    reward: float
    discount: float
    first: bool
    last: bool


def observation(clock):
    return {"clock": clock, "more": (np.full(2, -clock, np.float32),)}


def filled(episodes):
    """Returns a ring, and the steps that it should still hold."""
    ring, steps = uniform.init(SPEC, CAPACITY), []
    for episode, (length, ending) in enumerate(episodes):
        for t in range(length):
            clock, last = 100 * episode + t + 1, t == length - 1 and ending != "abandoned"
            discount = 0.0 if last and ending == "terminated" else (1.0, 0.75)[t % 2]
            step = Plain(
                len(steps) % CAPACITY, episode, clock, clock % 7 - 3, discount, not t, last
            )
            old = dm_env.TimeStep(dm_env.StepType(min(t, 1)), 0, 1, observation(clock))
            new = dm_env.TimeStep(
                dm_env.StepType(1 + last), step.reward, discount, observation(clock + 1)
            )
            ring = add(ring, Entry.of(old, clock % 3, new, extras=2 * clock))
            steps.append(step)
    return ring, steps[-CAPACITY:]


def spans(steps, length):
    """Returns slots, repeated to fill one shape, and the steps that follow each."""
    starts = np.resize(np.arange(len(steps)), CAPACITY)
    following = [[s for s in steps[i:] if s.episode == steps[i].episode][:length] for i in starts]
    return np.array([span[0].slot for span in following]), following


@given(EPISODES, st.sampled_from([1, 3, 10]))
def test_n_step_targets_equal_the_plain_recursion(episodes, n):
    ring, steps = filled(episodes)
    slots, following = spans(steps, n)
    batch = jax.device_get(read_n_step(ring, slots, n, 0.9))
    for i, span in enumerate(following):
        assert batch.o_tm1["clock"][i] == span[0].clock
        assert batch.a_tm1[i] == span[0].clock % 3
        assert batch.o_t["clock"][i] == -batch.o_t["more"][0][i, 1] == span[-1].clock + 1
        for value in (0, 10):
            target = value
            for step in reversed(span):
                target = step.reward + 0.9 * step.discount * target
            assert batch.r_t[i] + 0.9 * batch.d_t[i] * value == pytest.approx(target, abs=1e-5)


@given(EPISODES, st.sampled_from([1, 4, 10]))
def test_sequences_stop_at_the_episodes_end_and_are_padded_with_zeros(episodes, length):
    ring, steps = filled(episodes)
    slots, following = spans(steps, length)
    batch = jax.device_get(read_sequences(ring, slots, length))
    for i, span in enumerate(following):
        padding, clocks = [0] * (length - len(span)), [step.clock for step in span]
        assert batch.observations["clock"][i].tolist() == [*clocks, clocks[-1] + 1, *padding]
        assert batch.actions[i].tolist() == [clock % 3 for clock in clocks] + padding
        assert batch.extras[i].tolist() == [2 * clock for clock in clocks] + padding
        assert batch.rewards[i].tolist() == [step.reward for step in span] + padding
        assert batch.discounts[i].tolist() == [step.discount for step in span] + padding
        assert batch.mask[i].tolist() == [1] * len(span) + padding
        assert (batch.length[i], batch.ended[i]) == (len(span), span[-1].last)


@given(EPISODES)
def test_whole_episodes_are_drawn_equally_whatever_their_length(episodes):
    ring, steps = filled(episodes)
    whole = sorted({s.episode for s in steps if s.first} & {s.episode for s in steps if s.last})
    if not whole:
        with pytest.raises(ValueError, match="no whole episode"):
            sequences.sample_episodes(ring, KEY, 1, 4)
        return
    batch = jax.device_get(sample_episodes(ring, jax.random.key(len(steps)), 2000, 4))
    drawn, times = np.divmod(batch.observations["clock"][:, 0], 100)
    lengths = np.array([length for length, _ in episodes])[drawn]
    assert (set(drawn), set(times)) == (set(whole), {1})
    np.testing.assert_array_equal(batch.length, np.minimum(lengths, 4))
    np.testing.assert_array_equal(batch.ended, lengths <= 4)
    assert len(whole) == 1 or stats.chisquare(np.bincount(drawn)[whole]).pvalue > 1e-5


def test_starts_are_drawn_uniformly():
    ring, steps = filled([(6, "terminated"), (5, "abandoned")])
    for clocks in (
        n_step.sample(ring, KEY, 4000, n=3, discount=0.9).o_tm1["clock"],
        sequences.sample(ring, KEY, 4000, length=3).observations["clock"][:, 0],
    ):
        starts, counts = np.unique(clocks, return_counts=True)
        assert starts.tolist() == [step.clock for step in steps]
        assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: n_step.sample(filled([])[0], KEY, 1, 3, 0.9), "empty buffer"),
        (lambda: sequences.sample(filled([])[0], KEY, 1, 3), "empty buffer"),
        (lambda: sequences.sample_episodes(filled([])[0], KEY, 1, 3), "empty buffer"),
        (lambda: sequences.read(filled([(2, "truncated")])[0], [2], 3), "Each slot must be"),
        (lambda: n_step.read(filled([(2, "truncated")])[0], [0], 0, 0.9), "n must be"),
        (lambda: sequences.read(uniform.init(Step.spec(SCALAR), 2), [0], 1), "ring of steps.Entry"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
