"""The one exception that wattlab raises on purpose."""


class WattlabError(Exception):
    """Bad input, or a request that this machine cannot meet. The message names cause and fix."""
