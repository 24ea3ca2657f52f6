"""Training loops: `experiment` for any dm_env, `compiled` for speed on bsuite."""
