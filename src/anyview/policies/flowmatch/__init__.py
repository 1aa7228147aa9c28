"""A flow-matching 3D policy in the manner of 3DFA. The file names are those that LeRobot looks for."""
