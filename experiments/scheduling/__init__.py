"""From a command to finished runs: plans, estimates, pools of workers, and dispatch."""
