"""HTTP as agents meet it: the way to the recorder, and what both sides store of a message."""
