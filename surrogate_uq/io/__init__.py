"""Tables, input distributions and archives."""
