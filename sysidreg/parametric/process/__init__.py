"""Process models: a gain, a few time constants and a dead time."""
