"""Time and energy for each generated token."""
