"""Real cameras: lenses, mounts, calibration files, and applying them to frames."""
