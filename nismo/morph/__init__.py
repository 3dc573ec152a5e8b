"""The Morph: a normalised density fitted to posterior draws."""
