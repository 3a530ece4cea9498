"""`synclm report`: comparison of stored results, with bootstrap tests."""
