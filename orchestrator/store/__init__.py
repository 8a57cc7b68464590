"""The result folder. Nothing here loads torch or Ray."""
