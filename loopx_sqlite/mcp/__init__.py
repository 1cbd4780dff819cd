"""An MCP server through which one agent takes and finishes a Goal's Todos."""
