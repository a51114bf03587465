"""The public estimators. Each validates its input, calls a recipe and names the results."""
