"""Detection and exclusion of unreadable, duplicate and leaked samples."""
