"""A user's own edge and node tables, in files as people save them or in memory."""
