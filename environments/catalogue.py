"""The ids, settings and lengths of bsuite's experiments and of the extra ones."""

from typing import Any

from bsuite import sweep

_LENGTHS = [{"length": k} for k in (4, 6, 8, 12)]
_EXTRA: dict[str, tuple[int, list[dict[str, Any]]]] = {
    "meta_bandit_independent": (10_000, [{}] * 3),
    "meta_bandit_dependent": (10_000, [{"worse_arm": p} for p in (0.1, 0.25, 0.4)]),
    "meta_bandit_informative": (50_000, [{}] * 3),
    "associative_retrieval": (50_000, _LENGTHS),
    "associative_retrieval_hard": (50_000, _LENGTHS),
}

SETTINGS: dict[str, Any] = dict(sweep.SETTINGS)
EPISODES: dict[str, int] = dict(sweep.EPISODES)
for _name, (_episodes, _each) in _EXTRA.items():
    SETTINGS |= {f"{_name}/{index}": settings for index, settings in enumerate(_each)}
    EPISODES |= {f"{_name}/{index}": _episodes for index in range(len(_each))}

EXTRA = tuple(name for name in SETTINGS if name not in sweep.SETTINGS)
ALL = (*sweep.SWEEP, *EXTRA)


def experiments() -> dict[str, list[str]]:
    """Returns the ids of each experiment, bsuite's first."""
    ids: dict[str, list[str]] = {}
    for bsuite_id in ALL:
        ids.setdefault(bsuite_id.partition("/")[0], []).append(bsuite_id)
    return ids
