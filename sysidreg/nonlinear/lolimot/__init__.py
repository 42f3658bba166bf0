"""Local model networks, grown by LOLIMOT."""
