"""From influence functions or refits to covariances, intervals and confidence sets."""
