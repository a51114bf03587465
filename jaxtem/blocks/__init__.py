"""Each covariate as a block of spline columns: passes over them in tiles, searches, and the group-lasso path."""
