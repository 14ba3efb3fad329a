"""What notebooks and scripts share: the monitor and the public functions."""
