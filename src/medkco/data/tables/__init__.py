"""Table files of any format, read and written as string columns."""
