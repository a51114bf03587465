"""Many replicates of a design in one call."""
