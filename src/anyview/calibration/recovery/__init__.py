"""Give a dataset what a geometry needs and it lacks: calibration, the hand's pose and depth. Nothing is written."""
