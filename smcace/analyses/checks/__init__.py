"""Checks of what the data can say of a model: its design, its response and its likelihood."""
