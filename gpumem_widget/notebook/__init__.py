"""IPython: magics, the exception hook and cell events."""
