"""Draw an episode of a kept agent as a GIF."""

from absl import flags

from ..experiments.sweeps.options import OF_PLAYING
from . import _assignments, _errors, _evaluate

OPERANDS = "DIR"


def define_flags(values: flags.FlagValues) -> None:
    _assignments.define(values, OF_PLAYING)
    flags.DEFINE_string("out", "episode.gif", "The picture to write.", flag_values=values)


def main(values: flags.FlagValues, *folders: str) -> None:
    with _errors.refusing(ValueError, OSError, MemoryError):
        keywords = _evaluate.playing(values)
        from ..experiments import trained

        (episode,) = trained.watch(folders, values.out, **keywords)
    steps, total = len(episode.rewards), episode.episode_return
    if values.max_episode_steps or steps != trained.WATCHED_STEPS or not episode.discounts[-1]:
        print(f"{values.out}: {steps:,} steps, return {total:.4g}")
    else:
        print(
            f"{values.out}: the first {steps:,} steps, with a return of {total:.4g} so far. "
            "--max_episode_steps draws more."
        )
