"""`python -m anyview`, which is also what `accelerate launch -m anyview` runs."""

import sys

from anyview.cli import main

sys.exit(main())
