"""The one-vs-all logistic regression solver. It takes and returns arrays, and opens no files."""
