"""Closed-loop success in the simulator."""
