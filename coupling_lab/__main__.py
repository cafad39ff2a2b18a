"""`python -m coupling_lab` is the `coupling-lab` command."""

from coupling_lab.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
