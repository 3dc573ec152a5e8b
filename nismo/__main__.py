"""``python -m nismo`` is the ``nismo`` command."""

from nismo.command import main

if __name__ == "__main__":
    raise SystemExit(main())
