"""The part of importing that is the same for every modality: files, splits, labels, and the account of them."""
