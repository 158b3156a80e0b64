"""`python -m wattlab`"""

from wattlab.cli.main import main

main()
