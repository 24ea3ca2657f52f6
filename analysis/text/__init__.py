"""Results in words, the same in the terminal and in the report."""
