import json

import numpy as np
import pytest
from dm_env import specs

from bsuite_zoo import agents
from bsuite_zoo.agents import base, random
from bsuite_zoo.formats import json_specs

INT32 = np.iinfo(np.int32)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (specs.DiscreteArray(7, int), specs.DiscreteArray(7, np.int32)),
        (
            specs.BoundedArray((2,), float, [0.1, -np.inf], 3),
            specs.BoundedArray((2,), np.float32, [0.1, -np.inf], 3),
        ),
        (
            specs.BoundedArray((), int, -(2**40), 2**40),
            specs.BoundedArray((), np.int32, INT32.min, INT32.max),
        ),
        (specs.BoundedArray((1,), bool, 0, 1), specs.BoundedArray((1,), bool, 0, 1)),
    ],
)
def test_bounds_reach_the_algorithm_and_survive_json(given, kept):
    seen = []

    class Spy(random.Algorithm):
        def init(self, key, obs_spec, action_spec):
            seen.append(obs_spec)
            return base.AgentState()

    agents.AlgorithmAgent(Spy(2), given, specs.DiscreteArray(2))
    text = json.dumps(json_specs.dump(seen[0]), allow_nan=False)
    for spec in (seen[0], json_specs.load(json.loads(text))):
        assert (type(spec), spec) == (type(kept), kept)
