"""The statistical recipes: nuisances, the choice of loss, selection and averages."""
