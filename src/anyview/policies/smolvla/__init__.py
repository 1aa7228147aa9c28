"""LeRobot's SmolVLA with a geometry. The file names are those that LeRobot looks for."""
