"""The checks of a CACE fit, gathered for its user."""
