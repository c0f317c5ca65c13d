"""Starting things: Ray, the Ray Serve deployment and the command line."""
