"""Trains agents on bsuite: the same as `bsuite-zoo run`."""

import sys

from bsuite_zoo.cli.main import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
