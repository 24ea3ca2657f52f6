"""The command line: flags and terminal output. Nothing here is public."""
