"""The scene model behind the context detector, and the seeded script that learns its weights."""
