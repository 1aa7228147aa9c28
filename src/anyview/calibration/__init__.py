"""Whether cameras' calibration and depth can be believed."""
