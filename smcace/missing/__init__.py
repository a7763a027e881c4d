"""Completing the missing outcomes: response groups, their odds, and where alpha comes from."""
