"""Hand-eye calibration from a printed target: the marker, or any board whose corners have been detected."""
