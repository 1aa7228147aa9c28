"""Fit the robot's shape to depth by ICP. The depth methods, the diagnosis and the tracker share it."""
