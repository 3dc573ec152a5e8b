"""Where likelihood calls are made, counted and kept."""
