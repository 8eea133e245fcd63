"""The server, which joins the HTTP API, the console and the scheduler. All of it is in server.py."""
