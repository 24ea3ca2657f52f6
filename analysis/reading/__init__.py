"""Finds and reads folders of logs."""
