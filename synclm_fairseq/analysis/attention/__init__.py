"""`synclm attention`: word-level attention maps and statistics."""
