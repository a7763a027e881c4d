"""What is estimated from a complete outcome: a mean, or effects among compliers."""
