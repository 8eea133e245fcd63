"""The server, which joins the HTTP API, the console and the scheduler."""
