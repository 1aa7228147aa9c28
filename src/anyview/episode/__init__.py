"""What a demonstration is: its frames, its robot and the meaning of its actions."""
