"""Runs the command as `python -m causalab_concepts`."""

from causalab_concepts.cli import main

raise SystemExit(main())
