"""`sourcekeep mcp`: tools with which a model records and recalls, through a running server. See mcp_server.py."""
