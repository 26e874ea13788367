"""What each command of `ppca-tfp` does. `app.cli` declares their options."""
