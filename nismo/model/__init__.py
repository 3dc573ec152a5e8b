"""The user's functions, priors and their mass, and draws."""
