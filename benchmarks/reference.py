"""Makes an agent's reference results again, and the tables and the radar that show them all.

    python benchmarks/reference.py dqn [--save_path=runs/reference] [--bsuite_id=catch] [--extend]
    python benchmarks/reference.py    # only the tables and the radar

It resumes. The agent's file is rewritten from the finished runs in its folder under --save_path.
"""

import argparse
import io
import itertools
import json
import platform
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from bsuite_zoo.analysis import discovery, estimates, logs, plots, scores, wording
from bsuite_zoo.formats import files, paths, reference_results

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "results.md"
SHIPPED = ROOT / "analysis" / "reference"
TIMES = "times.json"
IDS, MNIST_IDS = 468, 60
DQNS = ("dqn", "double_dqn", "dueling_dqn", "noisy_dqn", "rainbow", "safe_dqn", "pqn", "mixture")
OTHERS = ("random", "actor_critic", "actor_critic_rnn", "ppo", "generalist", "generalist_v2")
# A sweep of these takes over two hours of CPU.
ESTIMATED = ("boot_dqn", "hyper_dqn", "muzero", "alphazero", "shooting")
AGENTS = (*DQNS, *OTHERS, *ESTIMATED)
# These may solve deep_sea, and would spend much of their time on it after its score is decided.
STOP_WHEN_SOLVED = ("boot_dqn", "hyper_dqn", "generalist", "generalist_v2", "shooting", "alphazero")
IN_RADAR = ("generalist_v2", "generalist", "rainbow", "dqn", "ppo", "actor_critic_rnn", "random")
SEEDS = {"generalist_v2": 2}  # The others have one.


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    return named[1] if named else platform.processor()


def selections(agent: str, folder: Path) -> Iterator[str]:
    """Yields the whole sweep, or the rounds of `bsuite-zoo estimate`."""
    from bsuite_zoo.analysis.models.other_ids import Prior
    from bsuite_zoo.experiments import _id_choice
    from bsuite_zoo.experiments.sweeps import plan
    from bsuite_zoo.experiments.sweeps.options import Request

    def stored() -> list[Any]:
        runs = (run for x in folder.glob("*/") for run in logs.load(x).rows())
        return [run for run in runs if run.pixels != "int8"]

    if agent not in ESTIMATED:
        yield "SWEEP"
        return
    sweep = plan.unsaved(Request(bsuite_id="SWEEP", agent=agent))
    for picks in _id_choice.in_rounds(sweep, Prior.shipped(), stored):
        yield ",".join(job.task.bsuite_id for job in picks)


def train(agent: str, folder: Path, selection: str, workers: int | None) -> None:
    """Goes one family of experiments at a time, so that an interruption loses few timings."""
    from bsuite_zoo.environments.tasks import family_name
    from bsuite_zoo.experiments import sweep
    from bsuite_zoo.experiments.sweeps.selection import select

    times, ids = read_times(folder), pd.Series(select(selection))
    seeds = range(SEEDS.get(agent, 1))
    for name, group in ids.groupby(ids.map(family_name), sort=False):
        modes = reference_results.MODES[: 1 + (name == "mnist")]
        for mode, seed in itertools.product(modes, seeds):
            below = f"{mode}/seed_{seed}" if agent in SEEDS else mode
            options = {"mnist_pixels": mode, "stop_when_solved": agent in STOP_WHEN_SOLVED}
            options |= {"save_path": folder / below, "seed": seed, "workers": workers}
            done = sweep.run(group, agent, **options)
            for run in done[done.status == "done"].itertuples():
                times[f"{below}/{run.bsuite_id}"] = spent_on(run)
            files.write_json(folder / TIMES, times)


def spent_on(run: Any) -> dict[str, Any]:
    """Takes a row of a sweep's result. Even beside an accelerator, some runs go to the CPU."""
    import jax

    record = json.loads(Path(run.folder, paths.file_stem(run.bsuite_id) + ".json").read_bytes())
    spent = {"cpu_seconds": round(run.cpu_seconds, 1), "hardware": processor()}
    if record["device"] != "cpu":
        spent["hardware"] = jax.devices()[0].device_kind
        spent["accelerator_seconds"] = round(run.seconds, 1)
    return spent


def read_times(folder: Path) -> dict[str, dict[str, Any]]:
    return json.loads((folder / TIMES).read_text()) if (folder / TIMES).exists() else {}


def unpack(agent: str, folder: Path) -> None:
    """Adds the shipped runs to the folder, except those that it has finished itself."""
    (about, members), own = discovery.read_reference(agent), finished(folder)
    kept = {path.with_suffix("") for path in own.values()}
    for name, content in members.items():
        if (path := folder / name).with_suffix("") not in kept:
            path.parent.mkdir(parents=True, exist_ok=True)
            files.write(path, content)
    times = read_times(folder) | {name: about["runs"][name] for name in about["runs"].keys() - own}
    files.write_json(folder / TIMES, times)


def finished(folder: Path) -> dict[str, Path]:
    """Returns the record of each finished run, by a name such as int8/seed_1/catch/0."""
    patterns = (f"{below}/{paths.PREFIX}*.json" for below in ("*", "*/seed_*"))
    found = sorted(path for pattern in patterns for path in folder.glob(pattern))
    records = {path: json.loads(path.read_bytes()) for path in found}
    return {
        f"{path.parent.relative_to(folder).as_posix()}/{record['bsuite_id']}": path
        for path, record in records.items()
        if record["status"] == "finished"
    }


def pack(agent: str, folder: Path) -> bytes:
    records, times, seeds = finished(folder), read_times(folder), SEEDS.get(agent, 1)
    members = {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for record in records.values()
        for path in (record, record.with_suffix(".csv"))
    }
    runs = {name: times.get(name, {"cpu_seconds": None, "hardware": None}) for name in records}
    about = {"agent": agent, "seed": 0} | ({"seeds": seeds} if seeds > 1 else {})
    about |= {"partial": len(runs) < seeds * (IDS + MNIST_IDS), "runs": runs}
    return reference_results.pack(about, members)


def markdown(table: pd.DataFrame) -> str:
    rows = [["", *table.columns], ["---"] * (1 + table.shape[1]), *table.reset_index().to_numpy()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def load(agents: Iterable[str], mode: str = "unsigned") -> logs.Logs:
    return logs.load({x: f"ref:{x}:{mode}" for x in agents})


def scored(loaded: logs.Logs) -> pd.DataFrame:
    """Returns text [experiment or tag, agent], for whole sweeps."""
    by_tag = scores.by_tag(loaded).rename(columns={"tag": "experiment"})
    both = pd.concat([scores.by_experiment(loaded), by_tag])
    assert both.finished.all()
    table = both.pivot(index="experiment", columns="agent", values="score").map("{:.2f}".format)
    return table.loc[both.experiment.unique(), loaded.agents()]


def estimated(loaded: logs.Logs) -> pd.DataFrame:
    found = estimates.by_tag(loaded)
    found["text"] = [f"{x.estimate:.2f} [{x.low:.2f}, {x.high:.2f}]" for x in found.itertuples()]
    table = found.pivot(index="name", columns="agent", values="text")
    return table.loc[list(estimates.NAMES), loaded.agents()]


def costs() -> pd.DataFrame:
    facts = {}
    for agent in AGENTS:
        runs = pd.DataFrame(discovery.read_reference(agent)[0]["runs"]).T
        main = runs[runs.index.str.startswith(reference_results.MODES[0])]
        minutes = f"{main.cpu_seconds.sum() / 60:.0f}"
        if main.cpu_seconds.isna().any():  # An interruption has lost some timings.
            minutes = f"at least {minutes}"
        machines = "; ".join(main.hardware.dropna().unique())
        facts[agent] = [f"{len(main)} of {IDS * SEEDS.get(agent, 1)}", minutes, machines]
    return pd.DataFrame(facts, ["runs", "CPU minutes", "machine"]).T


def tables() -> dict[str, pd.DataFrame]:
    published = scores.published_table().T.map("({:.2f})".format)

    def shown(agents: Iterable[str], cells: Callable[[logs.Logs], pd.DataFrame]) -> pd.DataFrame:
        table = cells(loaded := load(agents))
        for agent in table.columns.intersection(published.columns):
            table[agent] += " " + published[agent][table.index]
        return table.rename(columns=lambda agent: wording.title(loaded, agent))

    signed = scored(load(DQNS + OTHERS, "int8"))
    return {
        "dqns": shown(DQNS, scored),
        "others": shown(OTHERS, scored).assign(dreamer_v3=published.dreamer_v3),
        "estimates": shown(ESTIMATED, estimated).add_suffix(", estimated"),
        "int8": signed.loc[["mnist", "mnist_noise", "mnist_scale", "task_mean"]].T,
        "runs": costs(),
    }


def with_tables(page: str) -> str:
    for name, table in tables().items():
        page = re.sub(
            rf"(<!-- {name} -->\n).*?(<!-- end -->)",
            rf"\1{markdown(table)}\n\2",
            page,
            flags=re.DOTALL,
        )
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", nargs="?", choices=AGENTS)
    parser.add_argument("--save_path", type=Path, default=Path("runs/reference"))
    parser.add_argument("--bsuite_id", help="by default all, or those of its estimate")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--extend", action="store_true", help="keep the runs already shipped")
    given = parser.parse_args()
    if given.agent:
        folder = given.save_path / given.agent
        if given.extend:
            unpack(given.agent, folder)
        for ids in [given.bsuite_id] if given.bsuite_id else selections(given.agent, folder):
            train(given.agent, folder, ids, given.workers)
        files.write(SHIPPED / (given.agent + reference_results.SUFFIX), pack(given.agent, folder))
    files.write(PAGE, with_tables(PAGE.read_text(encoding="utf-8")).encode())
    plots.radar(load(IN_RADAR)).savefig(picture := io.BytesIO(), format="png", dpi=110)
    files.write(PAGE.with_name("radar.png"), picture.getvalue())


if __name__ == "__main__":
    main()
