"""A saved agent is a folder: `agent.json`, and the npz file of arrays that it names."""

import hashlib
import io
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from dm_env import specs

from . import _arrays, _files, _specs, base
from ._algorithm_agent import AlgorithmAgent
from ._registry import AGENTS

_FORMAT, _VERSION = "bsuite-zoo agent", 1
_INDEX = "agent.json"


def save(agent: AlgorithmAgent, path: str | os.PathLike[str]) -> None:
    folder, algorithm = Path(path).expanduser(), agent._algorithm
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"An agent is saved as a folder, but {folder} is a file.")
    previous = _read_index(folder) if (folder / _INDEX).exists() else None

    arrays: dict[str, Any] = _arrays.of_agent(agent)
    archive = io.BytesIO()
    np.savez_compressed(archive, allow_pickle=False, **arrays)
    index = {
        "format": _FORMAT,
        "version": _VERSION,
        "agent": None,
        "hyperparameters": {},
        "needs": ["algorithm"],
        "observation_spec": _specs.to_json(agent._obs_spec),
        "num_actions": agent._num_actions,
        "sha256": hashlib.sha256(archive.getbuffer()).hexdigest(),
    }
    if agent._space:
        index["action_spec"] = _specs.to_json(agent._space.spec())
    for name, entry in AGENTS.items():
        if type(algorithm) is entry.algorithm:
            needs = list(algorithm.replaced())
            index.update(agent=name, hyperparameters=algorithm.values(), needs=needs)

    # The arrays get a new name and the index is swapped last, so an earlier save stays whole
    # until this one is.
    folder.mkdir(parents=True, exist_ok=True)
    _files.write(_arrays_path(folder, index), archive.getvalue())
    _files.write_json(folder / _INDEX, index)
    if previous and previous["sha256"] != index["sha256"]:
        _arrays_path(folder, previous).unlink(missing_ok=True)


def load(
    path: str | os.PathLike[str],
    *,
    network: Any = None,
    optimizer: Any = None,
    epsilon_fn: Any = None,
    initial_rnn_state: Any = None,
    rollout_agent: Any = None,
    value_fn: Any = None,
    agents: Any = None,
    agent: Any = None,
    failure_fn: Any = None,
    algorithm: base.Algorithm | None = None,
) -> Any:
    """Returns the agent that `agent.save(path)` saved; it continues exactly as that one would.

    Code is not saved, so an agent that was built with your own network, or with any other of these
    keywords, needs the same again.
    """
    folder = Path(path).expanduser()
    index = _read_index(folder)
    given = {"network": network, "optimizer": optimizer, "epsilon_fn": epsilon_fn}
    given |= {"initial_rnn_state": initial_rnn_state, "algorithm": algorithm}
    given |= {"rollout_agent": rollout_agent, "value_fn": value_fn}
    given |= {"agents": agents, "agent": agent, "failure_fn": failure_fn}
    given = {name: x for name, x in given.items() if x is not None}
    if set(given) != set(index["needs"]):
        call = ", ".join(["path", *(f"{name}=..." for name in index["needs"])])
        raise ValueError(
            f"The agent in {folder} must be loaded as load({call}): with the functions of your "
            "own that it was built with, and no others."
        )

    action_spec = _specs.from_json(index.get("action_spec")) or specs.DiscreteArray(
        index["num_actions"]
    )
    agent_class = AlgorithmAgent
    built: Any = algorithm
    if index["agent"] is not None:
        if index["agent"] not in AGENTS:
            raise ValueError(f"{folder} holds the unknown agent {index['agent']!r}. Upgrade?")
        entry = AGENTS[index["agent"]]
        built = entry.algorithm.for_actions(action_spec).using(**given)
        agent_class, built = entry.agent, built.configure(**index["hyperparameters"])
    obs_spec = _specs.from_json(index["observation_spec"])
    loaded = agent_class._around(built, obs_spec, action_spec, seed=0)

    arrays = _read_arrays(folder, index)
    try:
        _arrays.into_agent(loaded, arrays)
    except ValueError as error:
        raise ValueError(
            f"The agent in {folder} was built differently: {error}. Pass the network and optimizer "
            "that it was saved with."
        ) from None
    return loaded


def _read_index(folder: Path) -> dict[str, Any]:
    path = folder / _INDEX
    if not path.is_file():
        raise FileNotFoundError(f"There is no saved agent in {folder}: it has no {_INDEX}.")
    try:
        index = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}.") from error
    if not isinstance(index, dict) or index.get("format") != _FORMAT:
        raise ValueError(f"{path} was not written by bsuite-zoo.")
    if index.get("version") != _VERSION:
        raise ValueError(
            f"{path} has format version {index.get('version')}, and this bsuite-zoo reads up to "
            f"{_VERSION}. Upgrade bsuite-zoo."
        )
    keys = {"agent", "hyperparameters", "needs", "observation_spec", "num_actions", "sha256"}
    if missing := keys - index.keys():
        raise ValueError(f"{path} is damaged: it lacks {', '.join(sorted(missing))}.")
    return index


def _arrays_path(folder: Path, index: dict[str, Any]) -> Path:
    return folder / f"state-{index['sha256'][:12]}.npz"


def _read_arrays(folder: Path, index: dict[str, Any]) -> dict[str, np.ndarray]:
    path = _arrays_path(folder, index)
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != index["sha256"]:
        raise ValueError(f"{path} is damaged: its checksum is not the one in {_INDEX}.")
    return dict(np.load(io.BytesIO(content), allow_pickle=False))
