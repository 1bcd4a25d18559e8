"""The keys of each command, and how they are composed from words, files and presets."""
