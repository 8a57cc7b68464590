"""The report with its figures, and the account of one round's decisions. Only the figures load Matplotlib."""
