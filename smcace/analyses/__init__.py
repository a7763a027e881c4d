"""Further analyses of an estimand: sensitivity to alpha, rival assumptions, and checks."""
