"""The routes that a gradient opens: a Morph on the hubs alone, and annealing."""
