"""What Gymnasium's wrappers tell of an environment, which its spaces and rewards do not."""

import itertools
from collections.abc import Iterator
from typing import Any, Self

from . import values

Shape = tuple[int, ...]


def stacked_images(environment: Any) -> dict[Shape, int]:
    """Returns the shape of each stack of images, with the number of leading axes that stack it.

    An outer wrapper that flattens or transposes a stack changes its shape, and it is left alone.
    """
    from gymnasium import wrappers

    axes: dict[Shape, int] = {}
    for layer in _layers(environment):
        if isinstance(layer, wrappers.FrameStackObservation):
            axes = {x: axes.get(x[1:], 0) + 1 for x in _shapes(layer.observation_space)}
    return {shape: count for shape, count in axes.items() if len(shape) - count in (2, 3)}


class OwnReturn:
    """Sums what the innermost `RecordEpisodeStatistics` records during one of our episodes.

    Its entry in `info` would not do. A wrapper further out may end an episode sooner, as at a time
    limit or the loss of a life, or may join several into one.
    """

    def __init__(self, statistics: Any) -> None:
        self._statistics, self._count, self._earlier = statistics, 0, 0.0

    @classmethod
    def of(cls, environment: Any) -> Self | None:
        """Returns None unless there is such a wrapper, with another around it."""
        from gymnasium import wrappers

        *inner, _ = _layers(environment)
        found = (cls(x) for x in inner if isinstance(x, wrappers.RecordEpisodeStatistics))
        return next(found, None)

    def start(self) -> None:
        self._count, self._earlier = self._statistics.episode_count, -self._unfinished()

    def so_far(self) -> float:
        """Call it after each step, as the wrapper keeps only its latest episodes."""
        before, self._count = self._count, self._statistics.episode_count
        latest = itertools.islice(reversed(self._statistics.return_queue), self._count - before)
        self._earlier += sum(map(_number, latest))
        return self._earlier + self._unfinished()

    def _unfinished(self) -> float:
        """Between the end of an episode and a reset, it still holds the sum that it has queued."""
        queue, running = self._statistics.return_queue, self._statistics.episode_returns
        return 0.0 if queue and queue[-1] is running else _number(running)


def _number(value: Any) -> float:
    return values.number(value, "recorded return", -values.LARGEST_FLOAT, values.LARGEST_FLOAT)


def _layers(environment: Any) -> Iterator[Any]:
    """Yields the environment itself, and then its wrappers from the innermost on."""
    import gymnasium

    if isinstance(environment, gymnasium.Wrapper):
        yield from _layers(environment.env)
    yield environment


def _shapes(space: Any) -> list[Shape]:
    from gymnasium import spaces

    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return [shape for part in parts for shape in _shapes(part)]
    return [space.shape] if isinstance(space, spaces.Box) else []
