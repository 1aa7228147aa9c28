"""The built-in MuJoCo simulator."""
