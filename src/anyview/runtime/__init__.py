"""What stands between a policy and a moving arm. The server, `load_policy` and `eval` all run this."""
