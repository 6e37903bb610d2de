import sys

from despina.cli import main

sys.exit(main())
