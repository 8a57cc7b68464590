"""The command line, the Ray engine, the result store and the tables."""
