"""Bayesian principal stratification: the models, their samplers, and their results."""
