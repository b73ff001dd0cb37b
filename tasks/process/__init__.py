"""Child processes, and the jobserver that limits them."""
