"""LeRobot's Diffusion Policy with a geometry. The file names are those that LeRobot looks for."""
