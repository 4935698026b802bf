import sys

from tomoloop.cli import main

sys.exit(main())
