"""Files and text, to and from the model."""

# Here, so that `%load_ext` can name a recording without importing its reader.
RECORDING_SUFFIX = ".gpumem"
