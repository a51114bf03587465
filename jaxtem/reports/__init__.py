"""What is said of a fitted model: averages, rankings, importances and summaries."""
