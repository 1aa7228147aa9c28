"""Find and follow a webcam while the robot runs, from what training learned of the arm's looks."""
