"""Depth for cameras that measure none."""
