"""`python -m bayes_nb` is the command `bayes-nb`."""

from bayes_nb.cli import main

raise SystemExit(main())
