"""What every layer needs: errors, safe files, memory, array types and the status of a run."""
