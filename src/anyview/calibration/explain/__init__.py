"""Why the arm is not where a pose puts it: the camera, the joints' zeros, the latency, the depth or the lens."""
