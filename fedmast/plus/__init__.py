"""`fedmast-plus`: FedMAST's features and history, with one test whose false-positive rate the user sets."""
