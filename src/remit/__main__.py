"""Start the command line."""

import gc
import sys


def main() -> None:
    # Importing makes a great many objects that all live on. Collecting among them is a tenth of start-up.
    gc.disable()
    from remit.cli.service_client import hand_over

    if (status := hand_over(sys.argv[1:])) is not None:
        sys.exit(status)
    from remit.cli.main import main

    gc.freeze()
    gc.enable()
    main()


if __name__ == "__main__":
    main()
