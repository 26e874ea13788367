"""What a cell says of its underlying value y, when it does not simply show it."""
