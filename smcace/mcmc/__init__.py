"""The Bayesian models' specifications, posterior densities and samplers."""
