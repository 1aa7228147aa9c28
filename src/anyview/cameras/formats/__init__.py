"""Readers of the calibration files that users have."""
