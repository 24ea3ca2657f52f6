"""The plots, and the look that they share."""
