import sys

from otel_stuck.cli.main import main

sys.exit(main())
