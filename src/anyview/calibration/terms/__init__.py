"""Joint zeros, latency and depth scale: the terms that are fitted with the poses of several cameras at once."""
