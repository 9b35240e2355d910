"""The DVC stages, and a project as git and DVC see it."""
