"""Federated learning on plain tensors. Importing this package alone does not load torch."""
