"""The live process, read into the model."""
