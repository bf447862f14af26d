"""Files to tables and records, and back."""
