"""From the user's data to a validated study. Every refusal names the argument, the place and the way out."""
