"""Take in posterior draws as users bring them."""

from nismo.model.draws.intake import Draws, read_draws

__all__ = ["Draws", "read_draws"]
