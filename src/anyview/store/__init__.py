"""The LeRobot v3 dataset on disk, and the frame cache in front of it."""
