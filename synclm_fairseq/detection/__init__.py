"""The error detector that the detection objective trains: its export, and `synclm detect`."""
