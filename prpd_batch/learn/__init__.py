"""Networks, the one training loop, and prediction."""
