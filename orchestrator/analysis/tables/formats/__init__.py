"""Tables as text. Each format keeps users' names and labels from being read as its own markup."""
