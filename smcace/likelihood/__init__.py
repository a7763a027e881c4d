"""The selection likelihood: its strata, its maximum, and what a fitted one implies."""
