"""`python -m gpumem`."""

from gpumem_widget.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
