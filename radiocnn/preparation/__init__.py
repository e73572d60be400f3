"""From a map to what the methods count: one path for real and simulated maps."""
