"""A policy on a robot: in this process, or behind a server."""
