"""DROID's raw episodes, with the calibration that its authors published afterwards."""
