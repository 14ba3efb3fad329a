"""Pure functions over the model: no torch, clock, file or printing."""
