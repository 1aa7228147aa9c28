"""LeRobot's π0.5 with a geometry. The file names are those that LeRobot looks for."""
