"""How the ready model is made."""
