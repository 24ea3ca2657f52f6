"""Recorded episodes: as steps, as padded batches, in a replay buffer, or as a GIF."""

import dataclasses
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import dm_env
import jax
import numpy as np

from ..agents import AlgorithmAgent
from ..agents.runtime import playing
from ..checks.kinds import COUNT
from ..environments.base import Environment
from ..environments.checking import own_return
from ..environments.simulators import task_of
from ..environments.stepped import as_dm_env
from ..environments.tasks import family_name
from ..formats import episode_files, files, paths
from ..formats.episode_files import Episode
from ..formats.versions import DamagedError
from ..replay import prioritised, uniform
from ..replay.sequences import Sequences
from ..replay.steps import Entry, Step
from . import _pictures
from .backends import recording

__all__ = ["Episode", "Episodes", "evaluate", "load"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Episodes:
    """A sequence of `Episode`s, from the oldest on."""

    _episodes: Sequence[Episode]
    bsuite_id: str | None

    def __repr__(self) -> str:
        return f"<Episodes: {len(self):,} of {self.bsuite_id or 'an unnamed environment'}>"

    def __len__(self) -> int:
        return len(self._episodes)

    def __getitem__(self, index: int) -> Episode:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There is no episode {index} among these {len(self)}.")
        return self._episodes[index]

    def __iter__(self) -> Iterator[Episode]:
        return iter(self._episodes)

    def steps(self) -> Iterator[Entry]:
        """Yields every step in order. Its `extras` are the agent's outputs."""
        for episode in self:
            entries = _entries(episode)
            for t in range(len(episode.rewards)):
                yield jax.tree.map(operator.itemgetter(t), entries)

    def batch(self, indices: Iterable[int] | None = None, length: int | None = None) -> Sequences:
        """Returns these episodes, or all, cut or padded to `length`, or to the longest's."""
        chosen = list(self) if indices is None else [self[index] for index in indices]
        if not chosen:
            raise ValueError("indices must name at least one episode.")
        lengths = np.array([len(episode.rewards) for episode in chosen])
        size = int(lengths.max()) if length is None else COUNT.check("length", length)

        def padded(trees: Sequence[Any], rows: int) -> Any:
            def pad(x: np.ndarray) -> np.ndarray:
                return np.pad(x[:rows], [(0, max(rows - len(x), 0))] + [(0, 0)] * (x.ndim - 1))

            return jax.tree.map(lambda *leaves: np.stack(list(map(pad, leaves))), *trees)

        observations = padded([episode.observations for episode in chosen], size + 1)
        steps = padded([episode[1:] for episode in chosen], size)
        mask, ended = np.arange(size) < lengths[:, None], lengths <= size
        return Sequences._make([observations, *steps, mask, np.minimum(lengths, size), ended])

    def fill(self, buffer: Any) -> Any:
        """Returns a uniform or prioritised buffer of `Step`s or `Entry`s, with every step added."""
        module: Any = prioritised if isinstance(buffer, prioritised.Buffer) else uniform
        ring = buffer.ring if module is prioritised else buffer
        if not (isinstance(ring, uniform.Ring) and isinstance(ring.items, (Step, Entry))):
            raise ValueError("buffer must be a uniform or prioritised one, of Steps or of Entries.")
        items = jax.tree.map(lambda *leaves: np.concatenate(leaves), *map(_entries, self))
        if isinstance(ring.items, Step):
            items = items.step
        elif not jax.tree.leaves(ring.items.extras):
            items = items._replace(extras=ring.items.extras)
        elif isinstance(wanted := ring.items.extras, dict):
            items = items._replace(extras={k: x for k, x in items.extras.items() if k in wanted})
        return jax.lax.scan(lambda kept, item: (module.add(kept, item), None), buffer, items)[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that `load` reads."""
        files.write(Path(path).expanduser(), episode_files.encode(self._episodes, self.bsuite_id))

    def render(
        self,
        path: str | os.PathLike[str],
        index: int = -1,
        *,
        experiment: str | None = None,
        picture: Callable[[Any], np.ndarray] | None = None,
    ) -> Path:
        """Writes one episode as a GIF: as its `experiment` looks, or else as a grid or image.

        `picture` draws any other. It maps an observation to an image [H, W] or [H, W, channels].
        """
        out, name = Path(path).expanduser(), experiment or self.bsuite_id or ""
        if out.suffix.lower() != ".gif":
            raise ValueError(f"The picture is a GIF, such as episode.gif, not {str(path)!r}.")
        family = family_name(name.removeprefix(paths.BSUITE).partition("(")[0])
        family = family.removesuffix("_stochastic").removesuffix("_swingup")
        gif = _pictures.gif(self[index].observations, family, picture, insist=bool(experiment))
        files.write(out, gif)
        return out


def _entries(episode: Episode) -> Entry:
    """Returns all the steps, along a leading axis."""
    old = jax.tree.map(lambda x: x[:-1], episode.observations)
    new = jax.tree.map(lambda x: x[1:], episode.observations)
    step = Step(old, episode.actions, episode.rewards, episode.discounts, new)
    times = np.arange(len(episode.rewards))
    return Entry(step, times == 0, times == times[-1], episode.outputs)


def load(path: str | os.PathLike[str]) -> Episodes:
    """Reads a file that `--record_episodes` or `Episodes.save` wrote."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise FileNotFoundError(
            f"{file} is no file. Name one such as runs/dqn/episodes/catch-0.npz."
        )
    try:
        return Episodes(*episode_files.decode(file.read_bytes()))
    except DamagedError as error:
        raise ValueError(f"{file} is damaged, or holds no episodes: {error}.") from error


def evaluate(
    agent: AlgorithmAgent,
    environment: dm_env.Environment | Environment,
    num_episodes: int = 1,
    seed: int = 0,
    max_episode_steps: int | None = None,
    *,
    sample: bool = False,
) -> Episodes:
    """Plays as `agent.evaluate` does, and returns the episodes themselves."""
    if not isinstance(agent, AlgorithmAgent):
        raise ValueError(f"Expected an agent that is built on a base.Algorithm, not {agent!r}.")
    recorder, environment = recording.Recorder(), as_dm_env(environment, seed)

    def before(timestep: dm_env.TimeStep, actor: Any) -> None:
        recorder.before(timestep, playing.outputs(agent.stepper, timestep, actor))

    count = COUNT.check("num_episodes", num_episodes)
    played = playing.play(
        agent.stepper, environment, count, seed, max_episode_steps, before, sample
    )
    for action, timestep in played:
        recorder.after(action, timestep, own_return(environment))
    task = task_of(environment)
    return Episodes(recorder.episodes, task.bsuite_id if task else None)
