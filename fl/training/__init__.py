"""Training and evaluating one network on one device."""
