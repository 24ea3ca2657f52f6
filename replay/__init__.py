"""Experience buffers as pure functions. Nothing here is public."""
