import sys

from kmeans_xp.cli import main

if __name__ == "__main__":
    sys.exit(main())
