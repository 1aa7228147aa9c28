"""Calibration from colour alone: the arm is the target."""
