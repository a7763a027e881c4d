"""Bayesian principal stratification, as users build, fit and read it."""
