import sys

from shoal.bench import main

if __name__ == "__main__":
    sys.exit(main())
