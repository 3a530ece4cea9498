"""`synclm probe`: structural probes."""
