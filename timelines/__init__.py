"""From the features of each time step of long recordings to labelled segments, and their scores."""
