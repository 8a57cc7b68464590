"""Running a plan: the actors, the round loop and the scheduler."""
