"""Experience buffers as pure, jittable functions of pytrees with fixed shapes."""
