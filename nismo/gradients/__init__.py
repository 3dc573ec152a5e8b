"""What a gradient allows: the model's structure, draws of its groups given its hubs, annealing."""
