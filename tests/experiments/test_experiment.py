import io

import bsuite
import dm_env
import numpy as np
import pandas as pd
import pytest
from bsuite.baselines import experiment as their_experiment
from bsuite.baselines import random as their_random
from bsuite.logging import csv_logging
from bsuite.utils import wrappers

from bsuite_zoo import environments
from bsuite_zoo.environments.catalogue import experiments
from bsuite_zoo.environments.tasks import Task
from bsuite_zoo.experiments import experiment
from bsuite_zoo.experiments.backends.dm_env_backend import DmEnv
from bsuite_zoo.formats import log_rows, paths
from bsuite_zoo.formats.log_rows import Budget


@pytest.mark.sampled
@pytest.mark.parametrize("name", experiments())
def test_our_log_of_bsuites_agent_equals_bsuites_own(name, tmp_path):
    task = Task.create(f"{name}/0")

    def agent():
        return their_random.Random(task.real().action_spec(), seed=0)

    logged = csv_logging.wrap_environment(task.real(), task.bsuite_id, str(tmp_path / "theirs"))
    their_experiment.run(agent(), logged, 12)
    rows = [row for (row,) in DmEnv(agent(), task.real(), Budget(12)) if Budget(12).is_logged(row)]
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(log_rows.to_csv(rows))),
        pd.read_csv(tmp_path / "theirs" / f"{paths.file_stem(task.bsuite_id)}.csv"),
        check_dtype=False,
        rtol=1e-9,
    )


def test_the_schedule_is_bsuites_plus_the_last_episode():
    episodes = [*range(1, 3001), *range(3100, 2_000_000, 100)]
    theirs = [episode for episode in episodes if wrappers._logarithmic_logging(episode)]
    assert [e for e in episodes if Budget().is_logged({"episode": e, "steps": e})] == theirs
    assert Budget(11).is_logged({"episode": 11, "steps": 11})


def test_verbose_prints_each_episode_of_an_environment_that_is_not_bsuites(capsys):
    class Plain:
        def reset(self):
            return dm_env.restart(0)

        def step(self, action):
            return dm_env.truncation(np.float32(0.5), 0)

    agent = their_random.Random(bsuite.load("catch", {}).action_spec(), seed=0)
    experiment.run(agent, Plain(), 2)
    assert capsys.readouterr().out == ""
    experiment.run(agent, Plain(), 2, verbose=True)
    assert capsys.readouterr().out.splitlines()[1] == (
        "steps = 2 | episode = 2 | total_return = 1 | episode_len = 1 | episode_return = 0.5"
    )


def test_a_bad_number_of_episodes_is_refused():
    with pytest.raises(ValueError, match="num_episodes must be"):
        experiment.run(None, environments.load("catch/0"), -1)
