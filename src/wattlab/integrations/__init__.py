"""wattlab inside other tools: trainers and Prometheus."""
