"""The built-in MuJoCo simulator, and adapters to outside ones."""
