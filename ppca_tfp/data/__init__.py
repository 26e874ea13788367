"""Tables as users give them, and as blocks of rows."""
