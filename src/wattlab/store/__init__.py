"""wattlab's folders on disk."""
