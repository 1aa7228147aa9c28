"""Our own host, which learns on a laptop CPU in minutes. The file names are those that LeRobot looks for."""
