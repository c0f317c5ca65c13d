"""The mitmproxy addon that puts every HTTP message on the log, and the proxy that runs it."""
