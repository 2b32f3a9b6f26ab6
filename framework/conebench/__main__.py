import sys

from conebench.cli import main

sys.exit(main())
