"""Takes a command to finished runs: plans them, has workers train them, and stores them."""
