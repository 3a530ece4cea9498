"""One class for each type of task: how it is read, encoded, trained, scored and exported."""
