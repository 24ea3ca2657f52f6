"""Draw an episode of a kept agent as a GIF."""

from absl import flags

from . import _errors, _evaluate

OPERANDS = "DIR"


def define_flags(values: flags.FlagValues) -> None:
    _evaluate.define_playing(values, max_episode_steps=1000)
    flags.DEFINE_string("out", "episode.gif", "The picture to write.", flag_values=values)


def main(values: flags.FlagValues, *folders: str) -> None:
    with _errors.refusing(ValueError, OSError, MemoryError):
        keywords = _evaluate.playing(values)
        from ..experiments import trained

        (episode,) = trained.watch(folders, values.out, **keywords)
    print(f"{values.out}: {len(episode.rewards):,} steps, return {episode.rewards.sum():.4g}")
