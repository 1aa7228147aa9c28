"""Readers of the formats that demonstrations come in."""
