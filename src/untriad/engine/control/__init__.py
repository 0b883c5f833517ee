"""What steers a run between its steps, and judges it at the end."""
