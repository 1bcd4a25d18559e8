"""The search over recipes, which calls the trainer, and what it tries."""
