"""What an analyst reads: estimates as text for a terminal, and as a page to send on."""
