"""Sockets, connections and the web server."""
