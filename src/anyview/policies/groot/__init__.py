"""LeRobot's GR00T with 3D RoPE. The file names are those that LeRobot looks for."""
