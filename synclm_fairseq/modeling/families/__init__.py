"""One description for each family of encoders. docs/development.md shows how to add one."""
