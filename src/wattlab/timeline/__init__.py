"""Pure maths and types: readings, spans, figures, integration."""
