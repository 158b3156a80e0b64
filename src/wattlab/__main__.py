"""`python -m wattlab`"""

from wattlab.cli.app import main

main()
