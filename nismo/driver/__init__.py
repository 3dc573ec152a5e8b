"""`evidence`: one call that makes every choice."""

from nismo.driver.main import evidence

__all__ = ["evidence"]
