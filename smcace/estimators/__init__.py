"""The estimators, each of which turns a sample and its specification into a `Fit`."""
