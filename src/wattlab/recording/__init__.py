"""Taking a recording, and working out its summary."""
