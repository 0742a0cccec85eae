"""Work on a finished or running run that is not itself a run: asking, merging and regrading."""
