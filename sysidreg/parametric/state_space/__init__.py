"""Black-box state-space models."""
