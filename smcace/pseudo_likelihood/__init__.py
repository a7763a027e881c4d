"""The likelihood of the shadow terms given the outcome, which needs no model of response."""
