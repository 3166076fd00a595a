"""When each row of a frame was exposed, and what events say about that time."""
