"""What git says has changed, in the form that `topology.affected` needs."""
