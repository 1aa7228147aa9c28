"""Check a source's geometry, and repair its calibration."""
