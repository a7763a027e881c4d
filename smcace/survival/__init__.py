"""Bounds on the effect among those who would survive in either arm."""
