"""LeRobot's ACT with a geometry. The file names are those that LeRobot looks for."""
