"""bsuite's experiments, and the rules that score them."""
