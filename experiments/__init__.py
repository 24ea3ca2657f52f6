"""Training: `experiment` for any dm_env, `compiled` for speed on bsuite, `sweep` for many ids."""
